"""How much one voter's many votes are worth. See "Voters" in docs/leaderboard-method.md."""

from dataclasses import replace

import numpy as np

from ..._engine.compiler import kernel
from ..._likelihoods.links import fisher_information
from ..._observations.answers import heaviest
from .design import Design, Runs, runs_of
from .pooled import Pooled
from .votes import Votes

# The information on an item's variance of tastes that is assumed to say 0. It is what two voters
# give with 25 votes each, and keeps a few surprising votes from discrediting a heavy judge. It
# gives way to strong disagreement, since a successful attack leaves little information of its own.
_ASSUMED = 20.0
# Disagreement counts from this many standard errors above chance.
_MARGIN = 3.0
# Tastes with this variance reach the steep part of the link, however one-sided the fit's chance is.
_WIDE = 5.0
# Each item is taken to be as divisive as all are together, up to the variance of ordinary tastes.
# More than that comes from an attack on a few of them.
_ORDINARY = 0.5


@kernel
def _add_disagreement(
    design: Design,
    runs: Runs,
    slope: np.ndarray,
    curvature: np.ndarray,
    people: tuple[np.ndarray, np.ndarray],
    total: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each item: its voters' squared residuals beyond chance, and their information on that."""
    (weight, n_people), own = people, np.zeros((design.n_items, 2))
    for user in range(len(weight)):
        rows = runs.order[runs.start[user] : runs.start[user + 1]]
        for row in rows:
            i, j = design.first[row], design.second[row]
            if i != j:
                own[i, 0], own[j, 0] = own[i, 0] + slope[row], own[j, 0] - slope[row]
                own[i, 1], own[j, 1] = own[i, 1] + curvature[row], own[j, 1] + curvature[row]
        for row in rows:
            for i in (design.first[row], design.second[row]):
                if own[i, 1] > 0:
                    # The fit follows a voter as far as that voter holds the item's information.
                    chance = own[i, 1] * (1 - own[i, 1] / n_people[user] / total[i])
                    out[0, i] += own[i, 0] * (own[i, 0] / weight[user]) - chance
                    out[1, i] += chance * (chance / weight[user])
                own[i, 0] = own[i, 1] = 0


@kernel
def _exposures(shown: Design, runs: Runs, count: np.ndarray) -> np.ndarray:
    """For each row's two items, the voter's other votes on them. Shape (2, n_rows)."""
    total, out = np.zeros(shown.n_items), np.empty((2, len(count)))
    for user in range(len(runs.start) - 1):
        rows = runs.order[runs.start[user] : runs.start[user + 1]]
        for row in rows:
            i, j = shown.first[row], shown.second[row]
            total[i] += count[row]
            total[j] += count[row] * (i != j)
        for row in rows:
            out[0, row] = max(total[shown.first[row]] - 1, 0)
            out[1, row] = max(total[shown.second[row]] - 1, 0)
        for row in rows:
            total[shown.first[row]] = total[shown.second[row]] = 0
    return out


def _taste_variances(votes: Votes, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """How far voters differ in their taste for each item."""
    design, people = votes.design, (votes.person_weight, votes.n_people)
    sums, total = np.zeros((2, design.n_items)), design.item_totals(curvature)
    _add_disagreement(design, votes.by_user, slope, curvature, people, total, sums)
    excess, information = np.column_stack([sums, sums.sum(axis=1)])
    excess = (excess - _MARGIN * np.sqrt(2 * information + 1)).clip(0)
    pooled = excess[-1] / (information[-1] + _ASSUMED * design.n_items)
    variance = excess / (information + _ASSUMED**2 / (_ASSUMED + excess))
    return np.maximum(variance[:-1], min(pooled, _ORDINARY))


def discounted(votes: Votes, model: Pooled, parameters: np.ndarray) -> Votes:
    """Divide each vote's weight by its design effect, given a fit in which all count in full."""
    if len(votes.n_people) == 1:
        return votes
    _, margin, slope, curvature, _ = model.residuals(parameters, votes.weight)
    if not (variance := _taste_variances(votes, slope, curvature)).any():
        return votes
    (shown, vote), rows, runs = votes.shown, votes.rows, votes.by_user
    own = heaviest(votes.weight / votes.person_weight[rows.user], rows.answer)[vote]
    if rows.answer is None:
        information = fisher_information(model.link, margin)
    else:
        runs = runs_of(votes.heads.user[vote], len(votes.n_people))
        information = np.full(len(own), 0.25)  # Or a choice's weight would depend on its winner.
    # A vote tells most about its least known item, so a busy baseline costs it little.
    doubt, spread = 1 / votes.item_totals(votes.weight).clip(1), variance / (variance + _WIDE) / 4
    excess, whole = np.zeros((2, len(own)))
    for item, others in zip(shown[:2], _exposures(shown, runs, own), strict=True):
        excess += (doubt * variance).take(item) * (information + spread.take(item)) * others
        whole += doubt.take(item)
    if rows.answer is not None:
        excess, whole = (votes.per_row(np.bincount(vote, part)) for part in (excess, whole))
    factor = whole / (whole + excess)
    return replace(votes, factor=factor if votes.factor is None else factor * votes.factor)
