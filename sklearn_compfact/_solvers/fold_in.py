"""Learning some users with all else frozen, at a cost that depends on those users alone."""

from dataclasses import replace

import numpy as np

from .._engine.stretches import owners
from .._limits import MAX_WEIGHT
from .._model.model import Model
from .._model.population import Population
from .._model.users import UNSEEN, Users
from .._observations.answers import with_choices
from .._observations.grouping import lay_out
from .._observations.rows import Rows
from .._observations.weights import (
    Weighed,
    WeightSums,
    in_votes,
    joined_tallies,
    tally_weights,
    user_counts,
    weight_sums,
)
from .._tables.vocabulary import Vocabulary
from .variational.loop import solve_users
from .variational.users.shard import Shard

_Earlier = list[tuple[np.ndarray, Users]]  # users by cohort, with their codes in the new rows


def _earlier(model: Model, rows: Rows) -> _Earlier:
    codes = model.user_codes(rows.users.ids)
    known = np.flatnonzero(codes >= 0)
    found = model.by_cohort(codes[known]) if len(known) else ()
    return [(known[places], cohort.users.take(own)) for cohort, places, own in found]


def _weighed(rows: Rows, kept: _Earlier, population: Population) -> tuple[Rows, Weighed]:
    """The rows in votes, and the users as a fit would weigh their `kept` rows and these."""
    sums, count = population.weight_sums, user_counts(rows)
    old = np.zeros((len(count), 3))
    level = sums.levels(np.array([[sums.typical, 0, 0]])).repeat(len(count))
    for codes, users in kept:
        old[codes], level[codes] = users.tallies, users.level
        if rows.user_count is None:
            count[codes] = users.n_people
    tallies = tally_weights(rows)
    if rows.weight is None:  # Each row is one vote, whatever the unit of the fit's weights.
        tallies = joined_tallies(old, tallies * level[:, None] ** (1, 1, 2))
    else:
        sums = WeightSums(*np.add(sums, weight_sums(rows, tallies)).tolist())
        level = sums.levels(tallies := joined_tallies(old, tallies))
    if population.bayesian:
        return in_votes(rows, level), Weighed(sums, tallies, level, count)
    with_choices(rows)  # Refuses contradictions.
    return replace(rows, answer=None).counted(), Weighed(sums, tallies, level, count)


def _old_rows(users: Users, population: Population) -> Rows:
    """One global ranking keeps no history, so rows without weight carry its cells."""
    rows = users.rows()
    if population.personal:
        return rows
    cells = np.flatnonzero(users.member < population.n_items)
    delta = np.zeros((len(cells), users.delta.shape[1]), users.delta.dtype)
    empty = Rows(rows.users, rows.items, owners(users.cell_start)[cells], cells, cells)
    return replace(empty, weight=np.zeros(len(cells)), delta=delta)


def fold_in(model: Model, rows: Rows, history: str) -> Model:
    """Learn the users of `rows`. `history` is "keep" or "replace"."""
    population, n_users, n_items = model.population, len(rows.users), len(model.items)
    dtype, n_columns = population.mean.dtype, population.rank + 1
    # Unseen items are all average items, but each needs a code of its own while it is solved for.
    item = model.items.find(rows.items.ids).astype(np.int64)
    n_codes = n_items + np.count_nonzero(item < 0)
    item[item < 0] = np.arange(n_items, n_codes)
    earlier = _earlier(model, rows)
    new, weighed = _weighed(rows, earlier if history == "keep" else [], population)
    new = population.covariates.applied(with_choices(new), dtype)
    parts = [replace(new, first=item[new.first], second=item[new.second])]
    user, side = rows.shown_sides()
    shown, weight = [(user, item[side])], np.bincount(new.user, new.filled("weight"), n_users)
    prior_offset = np.zeros((n_users, n_columns), dtype)
    for codes, users in earlier:
        prior_offset[codes] = users.prior_offset
        if history == "keep":
            cells = np.arange(len(users.member))
            item = np.where(users.member < n_items, users.member, n_codes + cells)
            # The old rows were in votes at the user's old level.
            before, ratio = users.level * population.bayesian, np.ones(len(users))
            np.divide(before, weighed.level[codes], out=ratio, where=before > 0)
            old, ratio = _old_rows(users, population), ratio.clip(max=MAX_WEIGHT)
            old = replace(old, user=codes[old.user], weight=old.weight * ratio[old.user])
            parts.append(replace(old, first=item[old.first], second=item[old.second]))
            shown.append((codes[owners(users.cell_start)[users.shown]], item[users.shown]))
            n_codes, weight[codes] = n_codes + len(cells), weight[codes] + users.weight * ratio

    # The solver sees only the items that are needed.
    joined = Rows.joined(parts)
    needed, (first, second) = np.unique([joined.first, joined.second], return_inverse=True)
    layout = lay_out(replace(joined, items=Vocabulary(needed), first=first, second=second))
    user, item = map(np.concatenate, zip(*shown, strict=True))
    place = np.searchsorted(needed, item)
    is_needed = needed.take(place, mode="clip") == item
    is_shown = layout.has_cells(user[is_needed], place[is_needed])
    users = Users.of(rows.users, layout, is_shown, weighed, population.personal)
    codes = np.where(needed < n_items, needed, -1)
    prior_mean = prior_offset + np.eye(1, n_columns, dtype=dtype)
    if population.personal:
        solved = solve_users(Shard(layout, lambda: users), population.of_items(codes), prior_mean)
        users = solved if population.bayesian else users.with_tastes(solved.mean)
    members = np.append(
        np.where(codes < 0, UNSEEN, codes), np.arange(n_items, len(population.mean))
    )
    return model.with_users(replace(users.recoded(members), weight=weight))
