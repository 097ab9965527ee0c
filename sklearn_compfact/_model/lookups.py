"""The parts of a model, each with the look-up tables that are made from it on first use."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.simd import aligned_zeros, padded_width
from .._likelihoods.links import FLATTENING
from .._observations.reading import Schema
from .._tables.vocabulary import Vocabulary
from .._typing import ColumnLike
from . import top_n
from .moments import Common, Known
from .population import Population
from .users import UNSEEN, Users

# A quirk counts once its cell's comparisons remove this share of its prior variance. Most cells of
# large, sparse data stay below it, and predictions are twice as fast for leaving them out.
LEAST_QUIRK_SHARE = 0.01


def _table(mean: np.ndarray, variance: np.ndarray, unseen: tuple[Any, Any]) -> np.ndarray:
    table = aligned_zeros((len(mean) + 1, 2, padded_width(mean.shape[1])), mean.dtype)
    used = table[:, :, : mean.shape[1]]
    used[:-1, 0], used[:-1, 1] = mean, variance
    used[-1, 0], used[-1, 1] = unseen
    return table


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items, and all else that users share."""

    vocabulary: Vocabulary
    population: Population
    # What turned the items' features into numbers, and the users'. The model only carries them.
    encoders: tuple[Any, Any] = (None, None)
    schema: Schema = field(default_factory=Schema)  # of the fit's X
    keep_seen: bool = True  # False if the fit did not collect its users' cells

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, part.name) for part in fields(self))

    @cached_property
    def common(self) -> Common:
        shared = self.population
        table = _table(shared.mean, shared.variance, (0, shared.unseen_item_variance()))
        offset: ColumnLike = (
            [] if shared.sampling_offset is None else np.append(shared.sampling_offset, 0)
        )
        variance, offset = (np.array(part, table.dtype) for part in (shared.quirk_variance, offset))
        return Common(table, variance, shared.rank + 1, offset)

    @cached_property
    def link(self) -> tuple[float, float]:
        """The constants of `expected_margin`."""
        return FLATTENING[self.population.link], float(self.population.sharpening)

    @cached_property
    def chunks(self) -> top_n.Chunks:
        """The items as `top_n.best` reads them, with any offsets as one more column."""
        items, offset = self.population.item_mean, self.population.sampling_offset
        promise = items[:, 0] + np.linalg.norm(items[:, 1:], axis=1)
        if offset is None:
            return top_n.chunked(items, promise)
        offset = offset[: len(items)]
        return top_n.chunked(np.column_stack([items, offset]), promise + offset)

    @cached_property
    def everything(self) -> np.ndarray:
        """A mask that allows every item."""
        return np.ones(len(self.vocabulary), dtype=bool)

    @cached_property
    def directions(self) -> tuple[np.ndarray, top_n.Chunks, top_n.Own]:
        """The items' unit vectors, as a table and as chunks. Each item's own is itself."""
        mean = self.population.item_mean
        if self.population.rank:
            lengths = np.linalg.norm(mean[:, 1:], axis=1, keepdims=True)
            unit = mean[:, 1:] / np.maximum(lengths, 1e-30)
        else:  # Without tastes, the cosine measures how close two shared scores are.
            unit = np.column_stack([mean, np.ones_like(mean)]) / np.hypot(mean, 1)
        codes, none = np.arange(len(unit) + 1), np.zeros((0, 4), unit.dtype)
        itself = top_n.Own(codes, codes[:-1].astype(np.uint32), none, True)
        return np.ascontiguousarray(unit[:, None]), top_n.chunked(unit, np.zeros(len(unit))), itself


@dataclass(frozen=True, eq=False)
class Cohort:
    """Users who were fitted at one time."""

    users: Users
    population: Population

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.users, self.population)

    @cached_property
    def table(self) -> np.ndarray:
        unseen = self.population.typical_user, self.population.unseen_user_variance()
        return _table(self.users.mean, self.users.variance, unseen)

    @cached_property
    def queries(self) -> np.ndarray:
        """The tastes that go with `Catalogue.chunks`."""
        if self.population.sampling_offset is None:
            return self.table
        means = self.table[:, :1, : self.population.rank + 1]
        return np.concatenate([means, np.ones_like(means[..., :1])], axis=2)

    @cached_property
    def seen(self) -> top_n.Own:
        """The cells that users saw, for lists that leave them out."""
        users, none = self.users, np.zeros((0, 4), self.users.quirk.dtype)
        if users.shown.all():
            return top_n.Own(users.cell_start, users.member, none, True)
        kept = np.flatnonzero(users.shown)
        return top_n.Own(np.searchsorted(kept, users.cell_start), users.member[kept], none, True)

    @cached_property
    def quirks(self) -> top_n.Own:
        """The cells whose quirks count, for lists in which they compete."""
        return top_n.Own(self.known.cell_start, self.known.cell_member, self.known.cells, False)

    @cached_property
    def known(self) -> Known:
        """All that predictions read, with only the cells whose quirks count."""
        users, start, n_items = self.users, self.users.cell_start, self.population.n_items
        variances = self.population.quirk_variance
        always = (users.member >= n_items) & (users.member != UNSEEN)
        if len(users.covariance):
            always |= np.repeat(np.diff(users.covariance_start) > 0, np.diff(start))
        counts = always | (users.precision > LEAST_QUIRK_SHARE / (variances[0] + 1e-30))
        kept = np.flatnonzero(counts & users.shown & (users.member != UNSEEN) & variances.any())
        kept_start, member = np.searchsorted(kept, start), users.member[kept]
        variance = variances[np.maximum(member.astype(np.int64) - n_items + 1, 0)]
        odds = variance * users.precision[kept]
        # Quirks fade in above the cut, so that predictions do not jump there.
        faded = np.where(always[kept], odds, np.minimum(odds, 2 * (odds - LEAST_QUIRK_SHARE)))
        share = np.ones_like(odds)
        np.divide(faded * (1 + odds), odds * (1 + faded), out=share, where=odds > 0)
        columns = np.empty((len(kept), 4), users.quirk.dtype)
        columns[:, 0], columns[:, 1] = users.quirk[kept] * share, 1 / (1 + faded)
        columns[:, 2] = users.fit_variance[kept]
        columns[:, 3] = kept - np.repeat(start[:-1], np.diff(kept_start))
        covariance = users.covariance_start, users.covariance
        return Known(self.table, kept_start, member, columns, *covariance)
