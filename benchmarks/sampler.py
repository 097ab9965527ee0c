"""An exact Gibbs sampler for noise-free orders: the limit of the default solver's accuracy.

    utility[u, i] = s[u] b[i] + U[u]·V[i] + e[u, i]
    s[u] ~ N(1, ρ),  U[u] ~ N(0, I),  (b[i], V[i]) ~ N(0, diag p),  e[u, i] ~ N(0, 1)

A row (u, i, j) says that utility[u, i] > utility[u, j]. Orders carry no scale, so the unit
variance of the quirks `e` sets it. The variances ρ and p have inverse-gamma priors.

Usage: python benchmarks/sampler.py
"""

import time
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from math import erf, sqrt

import numpy as np
import scipy.sparse
from numba import njit
from scipy.special import ndtri

# The inverse-gamma prior of each variance: two observations' worth, and small enough to let an
# unused component fade.
PRIOR_SHAPE, PRIOR_SCALE = 1.0, 0.02
# Ordered cells hem each other in, so they move more often than the factors do.
CELL_PASSES = 3


@njit(inline="always")
def bounds(cell, utility, beats, loses_to):
    """The interval that a cell's rows leave to its utility. The last two are (indptr, indices)."""
    low, high = -np.inf, np.inf
    for t in range(beats[0][cell], beats[0][cell + 1]):
        low = max(low, utility[beats[1][t]])
    for t in range(loses_to[0][cell], loses_to[0][cell + 1]):
        high = min(high, utility[loses_to[1][t]])
    return low, high


@njit
def draw_utilities(rng, utility, mean, cell_start, beats, loses_to):
    """Move each cell within its truncated normal, by a slice step, which is exact in any tail."""
    for user in range(len(cell_start) - 1):
        start, stop = cell_start[user], cell_start[user + 1]
        for _ in range(CELL_PASSES):
            for cell in range(start, stop):
                low, high = bounds(cell, utility, beats, loses_to)
                radius = sqrt((utility[cell] - mean[cell]) ** 2 + 2 * rng.standard_exponential())
                low, high = max(low, mean[cell] - radius), min(high, mean[cell] + radius)
                utility[cell] = low + (high - low) * rng.random()
        # No row minds a shift of all of a user's cells, so that is drawn in one step.
        shift = rng.standard_normal() / sqrt(stop - start)
        for cell in range(start, stop):
            shift += (mean[cell] - utility[cell]) / (stop - start)
        for cell in range(start, stop):
            utility[cell] += shift


@njit
def chance_above(cells, others, utility, mean, beats, loses_to):
    """Each cell's probability of lying above the other, given all else: less noisy than a count."""
    chance = np.empty(len(cells))
    for t, cell in enumerate(cells):
        low, high = bounds(cell, utility, beats, loses_to)
        cut = min(max(utility[others[t]], low), high)
        low, cut, high = (
            erf((low - mean[cell]) / sqrt(2)),
            erf((cut - mean[cell]) / sqrt(2)),
            erf((high - mean[cell]) / sqrt(2)),
        )
        above = utility[cell] > utility[others[t]]
        chance[t] = (high - cut) / (high - low) if high - low > 1e-9 else 1.0 * above
    return chance


def draw_factors(rng, observed, utilities, other, prior_mean, prior_variance):
    """Draw from the regression of each row of `utilities` on the other side's factors."""
    n, k = observed.shape[0], other.shape[1]
    outer = (other[:, :, None] * other[:, None, :]).reshape(-1, k * k)
    precision = (observed @ outer).reshape(n, k, k) + np.diag(1 / prior_variance)
    target = (utilities @ other + prior_mean / prior_variance)[:, :, None]
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((n, k, 1))
    return np.linalg.solve(precision, target + noise)[:, :, 0]


def draw_variances(rng, deviations):
    shape = PRIOR_SHAPE + len(deviations) / 2
    return (PRIOR_SCALE + (deviations**2).sum(axis=0) / 2) / rng.gamma(
        shape, size=deviations.shape[1]
    )


def first_utilities(beats, cell_start, user):
    """Normal scores of an order that agrees with every row."""
    losers = np.split(beats[1], beats[0][1:-1])
    sorter = TopologicalSorter({cell: part.tolist() for cell, part in enumerate(losers)})
    try:
        order = np.fromiter(sorter.static_order(), int)
    except CycleError:
        raise ValueError("A user's rows form a cycle, so they are no noise-free order.") from None
    place = order[np.argsort(user[order], kind="stable")].argsort() - cell_start[user]
    return ndtri((place + 0.5) / np.diff(cell_start)[user])


def exact_probabilities(train, test, rank=10, n_sweeps=600, seed=0):
    """For each row of `test`, the posterior probability that its first item is preferred.

    Both are arrays of rows of integer ids; those of `train` are (user, winner, loser).
    The first sixth of the sweeps is dropped.
    """
    rng, rows = np.random.default_rng(seed), np.concatenate([train, test])
    user_ids, row_user = np.unique(rows[:, :1], return_inverse=True)
    item_ids, row_items = np.unique(rows[:, 1:], return_inverse=True)
    shape = n_users, n_items = len(user_ids), len(item_ids)
    keys, cells = np.unique(row_user * n_items + row_items, return_inverse=True)
    user, item = np.divmod(keys, n_items)
    cell_start = np.searchsorted(user, np.arange(n_users + 1))
    (winner, loser), (first, second) = cells[: len(train)].T, cells[len(train) :].T.copy()
    wins = scipy.sparse.coo_array((np.ones(len(train)), (winner, loser)), (len(keys),) * 2)
    graph = [(side.indptr, side.indices) for side in (wins.tocsr(), wins.tocsc())]

    # A cell that only the test has is integrated out of the factors' draws.
    seen = np.union1d(winner, loser)
    unseen = np.setdiff1d(np.arange(len(keys)), seen, assume_unique=True)
    observed = scipy.sparse.csr_array((np.ones(len(seen)), (user[seen], item[seen])), shape)
    utilities, utility = observed.copy(), first_utilities(graph[0], cell_start, user)

    # Column 0 is the slope `s` of a user, and the shared score `b` of an item.
    user_mean, user_variance = np.eye(rank + 1)[0], np.append(0.2, np.ones(rank))
    item_variance = np.append(1.0, np.full(rank, 0.1))
    users = user_mean + rng.standard_normal((n_users, rank + 1)) * np.sqrt(user_variance)
    total, burn_in = np.zeros(len(test)), n_sweeps // 6
    for sweep in range(n_sweeps):
        utilities.data[:] = utility[seen]
        items = draw_factors(rng, observed.T, utilities.T, users, 0, item_variance)
        users = draw_factors(rng, observed, utilities, items, user_mean, user_variance)
        item_variance = draw_variances(rng, items)
        user_variance[:1] = draw_variances(rng, users[:, :1] - 1)
        mean = np.einsum("ck,ck->c", users.take(user, axis=0), items.take(item, axis=0))
        utility[unseen] = mean[unseen] + rng.standard_normal(len(unseen))
        draw_utilities(rng, utility, mean, cell_start, *graph)
        if sweep >= burn_in:
            total += chance_above(first, second, utility, mean, *graph)
            total += 1 - chance_above(second, first, utility, mean, *graph)
    return total / (2 * (n_sweeps - burn_in))


def planted_rankings(n_users=4000, n_items=100, n_ranked=10, rank=4, seed=0):
    """Each user ranks a few items. Of a ranking's pairs, 20 are for training and 5 for testing."""
    rng = np.random.default_rng(seed)
    scores, loadings = rng.normal(0, 0.8, n_items), rng.normal(0, 0.4, (n_items, rank))
    places = np.array(list(combinations(range(n_ranked), 2)))
    rows = np.empty((n_users, 25, 3), dtype=np.int64)
    for user, mine in enumerate(rows):
        shown = rng.permutation(n_items)[:n_ranked]
        utility = rng.normal(scores[shown] + loadings[shown] @ rng.normal(size=rank))
        mine[:, 0], mine[:, 1:] = user, shown[np.argsort(-utility)][rng.permutation(places)[:25]]
    return rows[:, :20].reshape(-1, 3), rows[:, 20:].reshape(-1, 3)


def main():
    from threadpoolctl import threadpool_limits

    from sklearn_compfact import PairwiseMatrixFactorization

    def default(train, test):
        model = PairwiseMatrixFactorization(random_state=0, n_threads=1).fit(train)
        return model.predict_proba(test)[:, 1]

    train, test = planted_rankings()
    print("| Method | Held-out log-loss | Seconds on one thread |\n|---|---|---|")
    for name, method in (("Exact sampling", exact_probabilities), ("Default", default)):
        method(train[:400], test[:100])  # Compiles.
        with threadpool_limits(1):
            start = time.process_time()
            loss = -np.log(method(train, test)).mean()
            print(f"| {name} | {loss:.4f} | {time.process_time() - start:.2f} |", flush=True)


if __name__ == "__main__":
    main()
