"""Plain, dense NumPy versions of the mathematics, which share no code with the package."""

import numpy as np
import pandas as pd
from scipy import special, stats


def log_link(margin, link):
    return special.log_ndtr(margin) if link == "probit" else special.log_expit(margin)


def loss_and_slope(margin, y, link):
    loss = -y * log_link(margin, link) - (1 - y) * log_link(-margin, link)
    if link == "logistic":
        return loss, special.expit(margin) - y
    density = stats.norm.logpdf(margin)
    down, up = (np.exp(density - log_link(sign * margin, link)) for sign in (1, -1))
    return loss, (1 - y) * up - y * down


def objective(U, V, bias, position, X, y, weight, link, alpha):
    """The penalised mean loss and its gradient in (U, V, bias, position)."""
    u, i, j = X.T
    utilities = U @ V.T + bias
    loss, slope = loss_and_slope(utilities[u, i] - utilities[u, j] + position, y, link)
    G = np.zeros_like(utilities)
    np.add.at(G, (u, i), weight * slope)
    np.add.at(G, (u, j), -weight * slope)
    value = weight @ loss + alpha / 2 * sum(np.sum(part**2) for part in (U, V, bias))
    parts = G @ V + alpha * U, G.T @ U + alpha * V, G.sum(0) + alpha * bias, weight @ slope
    return value / weight.sum(), np.concatenate([np.ravel(p) for p in parts]) / weight.sum()


def sampling_matrix(u, i, j, n_users, n_items, sign=-1):
    A = np.zeros((n_users, n_items))
    A[u, i], A[u, j] = 1, sign
    return A


def algorithm_one_step(Z, n_users, X, y, link, step, balance, radius):
    """``P_H(P_C(Z - eta grad f(Z)))``, with every matrix of the paper written out."""
    n = len(Z)
    D = np.diag(np.where(np.arange(n) < n_users, 1.0, -1.0))
    gradient = balance * D @ Z @ Z.T @ D @ Z
    for (u, i, j), outcome in zip(X, y, strict=True):
        A = np.zeros((n, n))
        A[:n_users, n_users:] = sampling_matrix(u, i, j, n_users, n - n_users)
        gradient += loss_and_slope(np.sum(A * (Z @ Z.T)), outcome, link)[1] * (A + A.T) @ Z / len(X)
    Z = Z - step * gradient
    if radius is None:
        return Z
    Z = np.array([row * min(1, radius / np.linalg.norm(row)) for row in Z])
    H = np.eye(n)
    H[n_users:, n_users:] -= 1 / (n - n_users)
    return H @ Z


def log_loss(model, X, y=1):
    p = model.predict_proba(X)[:, 1]
    return float(np.mean(-special.xlogy(y, p) - special.xlog1py(1 - np.asarray(y), -p)))


def draw_votes(utilities, size, rng, users=None):
    """Winner-first rows with logistic noise."""
    n_users, n_items = utilities.shape
    u = rng.integers(n_users, size=size) if users is None else users
    i = rng.integers(n_items, size=size)
    j = (i + rng.integers(1, n_items, size=size)) % n_items
    lost = rng.logistic(size=size) > utilities[u, i] - utilities[u, j]
    return np.column_stack([u, np.where(lost, j, i), np.where(lost, i, j)])


def planted_utilities(n_users, n_items, rank, rng, shared=1.0, scale=1.0):
    tastes = rng.normal(size=(n_users, rank)) @ rng.normal(size=(rank, n_items))
    return shared * rng.normal(size=n_items) + scale * tastes / np.sqrt(max(rank, 1))


def ranked_pairs(utilities, items):
    """All winner-first pairs among each user's row of `items`."""
    return np.array(
        [
            (u, i, j)
            for u, row in enumerate(items)
            for i in row
            for j in row
            if utilities[u, i] > utilities[u, j]
        ]
    )


def draw_study(kind, rng, n_users=40, n_items=12, each=20):
    """`X` and `y` in the order shown. `kind` may name "choices", "covariates" and "sampled".

    Each user gives `each` answers: pairs, or choices of one item out of three.
    """
    size, n = 3 if "choices" in kind else 2, n_users * each
    user, start = np.arange(n) // each, rng.integers(n_items, size=(n, 1))
    shown = (start + rng.integers(1, n_items // 2, size=(n, size)).cumsum(axis=1)) % n_items
    price = rng.normal(size=(n, size, 2)) * ("covariates" in kind)
    utility = planted_utilities(n_users, n_items, 2, rng)[user[:, None], shown] - price @ [1, 0.3]
    best = (utility + rng.gumbel(size=(n, size))).argmax(axis=1)
    task, loser = np.nonzero(np.arange(size) != best[:, None])
    left, right = np.sort([best[task], loser], axis=0)
    X = pd.DataFrame({"user": user[task], "first": shown[task, left], "second": shown[task, right]})
    if "choices" in kind:
        X["answer"] = task
    if "covariates" in kind:
        X[["delta_price", "delta_wait"]] = price[task, left] - price[task, right]
    if "sampled" in kind:
        X["sampled"] = task % 2 == 0
    return X, 1.0 * (left == best[task])
