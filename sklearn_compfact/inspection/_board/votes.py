"""Rows as the pooled model reads them, and what each vote counts for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._engine.threads import ThreadLimit
from ..._likelihoods.links import PROBIT
from ..._limits import check_limit
from ..._observations.answers import answer_numbers, heaviest, with_choices
from ..._observations.reading import read_groups, read_rows
from ..._observations.rows import Rows, require_evidence
from ..._observations.weights import Weighed
from ..._settings import check_link
from ..._snapshot import own_estimator
from ..._tables.table import columns_in
from ..._typing import ColumnLike, Estimator, TableLike
from ..._validation import check_flag, check_threads
from .design import Design, Runs, runs_of

# The covariance of the scores is dense: 200 MB at this size, and cubic in time.
MAX_ITEMS = 5_000


class Options(NamedTuple):
    """What the pooled model reads of an estimator."""

    link: int
    item_bias: bool
    position: bool
    personal: bool
    n_threads: int | None


def options_of(estimator: Estimator) -> Options:
    params = own_estimator(estimator).get_params(deep=False)
    return Options(
        link=check_link(params["link"]),
        item_bias=check_flag("fit_item_bias", params["fit_item_bias"]),
        position=check_flag("fit_position_bias", params["fit_position_bias"]),
        personal=bool(np.any(np.asarray(params["n_components"], dtype=object) != 0)),
        n_threads=check_threads(params["n_threads"]),
    )


@dataclass(frozen=True)
class Votes:
    """A vote is a row of the table, or all the rows of an answer.

    A row's weight in the likelihood is ``count * factor``: a count stands for separate votes, and a
    factor only weighs them.
    """

    rows: Rows  # with choices, and the position as a covariate. `answer` numbers the votes.
    heads: Rows  # the table's first row of each vote
    count: np.ndarray
    factor: np.ndarray | None
    n_people: np.ndarray  # for each user, how many people the user stands for
    person_weight: np.ndarray  # for each user, the weight of all those people
    won: np.ndarray  # the table's `sides_that_won`

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each vote."""
        return values if self.rows.answer is None else values[self.rows.answer]

    @cached_property
    def design(self) -> Design:
        return Design.of(self.rows.first, self.rows.second, self.rows.delta, len(self.rows.items))

    @cached_property
    def outcome(self) -> np.ndarray:
        return self.rows.filled("outcome")

    @cached_property
    def weight(self) -> np.ndarray:
        return self.count if self.factor is None else self.count * self.factor

    @cached_property
    def vote_count(self) -> np.ndarray:
        return heaviest(self.count, self.rows.answer)

    @cached_property
    def by_user(self) -> Runs:
        return runs_of(self.rows.user, len(self.n_people))

    @cached_property
    def shown(self) -> tuple[Design, Any]:
        """Rows that show each item of each vote once, and an index of those rows' votes."""
        if self.rows.answer is None:
            return self.design, slice(None)
        n = self.design.n_items
        vote, item = np.divmod(np.unique(self.rows.answer * n + np.stack(self.design[:2])), n)
        return Design.of(item, item, None, n), vote

    def item_totals(self, values: np.ndarray) -> np.ndarray:
        """For each item, the sum over the votes that show it, from a value for each row."""
        return self.shown[0].item_totals(heaviest(values, self.rows.answer)[self.shown[1]])

    def merged(self) -> Votes:
        """Independent votes with equal rows added up, where that leaves far fewer of them."""
        rows, n = self.rows, self.design.n_items
        is_plain = rows.answer is None and not self.heads.covariates and self.factor is None
        if not (is_plain and 6 * n * n < len(rows) and _whole(halves := 2 * self.outcome)):
            return self
        key = 3 * (self.design.first * n + self.design.second) + halves.astype(np.uint32)
        count, row = np.bincount(key, self.count), np.empty(3 * n * n, np.intp)
        row[key] = np.arange(len(key))
        rows = rows.take(row[np.flatnonzero(count)])
        return replace(self, rows=rows, heads=rows, count=count[count > 0])


def _whole(values: np.ndarray) -> bool:
    return bool((np.rint(values) == values).all())


def as_counts(values: np.ndarray) -> np.ndarray:
    """Integers, unless some are fractions or too large."""
    return values.astype(np.int64) if _whole(values) and values.max() < 2**62 else values


def _read_groups(groups: TableLike, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    if len(columns := columns_in(groups, "groups")) not in (1, 2):
        raise ValueError(
            f"groups must have one id for each of the {n_rows} rows, in one or two columns, "
            f"but it has {len(columns)} columns."
        )
    return np.array([read_groups(column, n_rows) for column in columns]).T


def read_votes(
    options: Options,
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike,
    groups: TableLike = None,
) -> Votes:
    """`groups` become one or two columns in the `group` of the rows."""
    with ThreadLimit(options.n_threads):
        given = read_rows(X, y, sample_weight)
    given = replace(given, group=_read_groups(groups, len(given))).evidence()
    require_evidence(len(given))
    check_limit(len(given.items), MAX_ITEMS, "items on one board")
    rows, heads, weighed = given, given, Weighed.of(given)
    if given.answer is not None:
        rows = with_choices(replace(given, answer=(answer := answer_numbers(given))))
        met, vote = np.unique(rows.filled("answer"), return_inverse=True)
        rows, heads = replace(rows, answer=vote), given.take(np.unique(answer, True)[1][met])
    if rows.size is not None and options.link == PROBIT:
        raise ValueError(
            'X holds choices among three or more offers, which need link="logistic". Got "probit".'
        )
    if options.position:
        delta = [*(() if rows.delta is None else (rows.delta,)), rows.filled("side")]
        rows = replace(
            rows, delta=np.column_stack(delta), covariates=(*rows.covariates, "position")
        )

    count, factor = np.ones(len(rows)), None
    person_weight = weighed.people(totals := weighed.totals())
    # Even without weights, half of a tie may be left over from an answer.
    if rows.weight is not None and (rows.weight != 1).any():
        count = np.maximum(rows.filled("weight"), 1) ** weighed.sums.counted
        factor = rows.filled("weight") / count * (totals[0] / totals[1])
        factor = None if (factor == 1).all() else factor
    if rows.user_count is not None:
        count *= rows.user_count
    return Votes(
        rows, heads, count, factor, weighed.n_people, person_weight, given.sides_that_won()
    )
