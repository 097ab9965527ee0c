"""Learning some users with all else frozen, at a cost that depends on those users alone."""

from dataclasses import replace

import numpy as np

from .._data.answers import split_answers
from .._data.ids import Column, Place
from .._data.observations import Rows
from .._data.seen import shown_sides
from .._data.table import Table
from .._data.weights import (
    Weighed,
    WeightSums,
    in_votes,
    joined_tallies,
    tally_weights,
    user_counts,
    weight_sums,
)
from .._limits import MAX_WEIGHT
from .._solvers.posterior import Population, Tastes
from .._solvers.variational.loop import solve_users
from .._solvers.variational.shard import Shard
from .model import Model
from .users import UNSEEN, Ragged, Users


def _earlier(model: Model, table: Table) -> list[tuple[np.ndarray, Users]]:
    """The table's users that the model holds, by cohort, with their codes in the table."""
    codes = model.user_codes(Column(table.users.ids, None, Place("X")))
    known = np.flatnonzero(codes >= 0)
    found = model.by_cohort(codes[known]) if len(known) else ()
    return [(known[rows], cohort.users.take(own)) for cohort, rows, own in found]


def _weighed(
    table: Table, kept: list[tuple[np.ndarray, Users]], population: Population
) -> tuple[Table, Weighed]:
    """The rows in votes, and the users as a fit would weigh their `kept` rows and these."""
    sums, count = population.weight_sums, user_counts(table)
    old = np.zeros((len(count), 3))
    level = sums.levels(np.array([[sums.typical, 0, 0]])).repeat(len(count))
    for codes, users in kept:
        old[codes], level[codes] = users.people.tallies, users.people.level
        if table.user_count is None:
            count[codes] = users.people.n_people
    tallies = tally_weights(table)
    if table.weight is None:  # Each row is one vote, whatever the unit of the fit's weights.
        tallies = joined_tallies(old, tallies * level[:, None] ** (1, 1, 2))
    else:
        sums = WeightSums(*np.add(sums, weight_sums(table, tallies)).tolist())
        level = sums.levels(tallies := joined_tallies(old, tallies))
    if population.bayesian:
        return in_votes(table, level), Weighed(sums, tallies, level, count)
    split_answers(table)  # Refuses contradictions.
    return replace(table, answer=None).counted(), Weighed(sums, tallies, level, count)


def _old_rows(
    users: Users, codes: np.ndarray, member: np.ndarray, ratio: np.ndarray, population: Population
) -> Rows:
    """A history in the new codes. One global ranking keeps none, so empty rows carry its cells."""
    rows = users.rows()
    if not population.personal:
        cells = np.flatnonzero(users.cells.columns.member < population.n_items)
        mass, delta = (np.zeros((len(cells), part.shape[1]), part.dtype) for part in rows[2:4])
        rows = Rows.of_pairs(
            users.cells.owners()[cells], np.column_stack([cells, cells]), mass, delta
        )
    mass = (rows.mass * ratio[rows.user, None]).astype(rows.mass.dtype)
    return rows._replace(user=codes[rows.user], items=member[rows.items], mass=mass)


def fold_in(model: Model, table: Table, history: str) -> Model:
    """Learn the users in `table`. `history` is "keep" or "replace"."""
    population, n_users, n_items = model.population, len(table.users), len(model.items)
    dtype, n_columns = population.mean.dtype, population.rank + 1
    # Unseen items are all average items, but each needs a code of its own while it is solved for.
    item = model.items.find(table.items.ids).astype(np.int64)
    n_codes = n_items + np.count_nonzero(item < 0)
    item[item < 0] = np.arange(n_items, n_codes)
    earlier = _earlier(model, table)
    votes, weighed = _weighed(table, earlier if history == "keep" else [], population)
    rows = Rows.of(votes, population.covariates, dtype)
    parts = [rows._replace(items=item[rows.items])]
    user, side = shown_sides(table)
    shown, weight = [(user, item[side])], np.zeros(n_users)
    prior_offset = np.zeros((n_users, n_columns), dtype)
    for codes, users in earlier:
        prior_offset[codes] = users.people.prior_offset
        if history == "keep":
            cells = users.cells.columns
            member = np.where(
                cells.member < n_items, cells.member, n_codes + np.arange(len(cells.member))
            )
            # The old rows were in votes at the user's old level.
            before, ratio = users.people.level * population.bayesian, np.ones(len(users))
            np.divide(before, weighed.level[codes], out=ratio, where=before > 0)
            ratio = ratio.clip(max=MAX_WEIGHT)
            parts.append(_old_rows(users, codes, member, ratio, population))
            shown.append((codes[users.cells.owners()[cells.shown]], member[cells.shown]))
            n_codes, weight[codes] = n_codes + len(member), users.people.weight * ratio
    weight += np.bincount(rows.user, rows.mass.sum(axis=1), n_users)

    rows = Rows.joined(parts)
    needed, items = np.unique(rows.items, return_inverse=True)
    data = rows._replace(items=items.reshape(-1, 2)).by_user(n_users, len(needed))
    prior_mean = prior_offset + np.eye(1, n_columns, dtype=dtype)
    tastes = Tastes.exactly(prior_mean)
    if population.personal:
        frozen = population.of_items(np.where(needed < n_items, needed, -1))
        tastes = solve_users(Shard(data), frozen, prior_mean)
        tastes = tastes if population.bayesian else Tastes.exactly(tastes.mean)

    cell_user = np.repeat(np.arange(n_users), np.diff(data.layout.cell_start))
    covariates = np.arange(n_items, len(population.mean))
    code = np.append(needed, covariates + n_codes)[data.layout.cell_item]
    size, is_shown = 2 * n_codes + len(covariates), code >= n_codes
    keys, wanted = (
        cell_user * size + code,
        np.concatenate([u * np.int64(size) + i for u, i in shown]),
    )
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    is_shown[places[keys[places] == wanted]] = True
    member = np.append(np.where(needed < n_items, needed, UNSEEN), covariates)[
        data.layout.cell_item
    ]
    users = Users.of(table.users, tastes, data, is_shown, population.personal, weighed)
    named = Ragged(users.cells.start, users.cells.columns._replace(member=member.astype(np.uint32)))
    return model.with_users(
        replace(users, cells=named, people=users.people._replace(weight=weight))
    )
