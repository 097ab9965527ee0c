"""The constants, bounds and errors of arXiv:2502.20033, and a diagnosis of a data set.

There are ``n1`` users, ``n2`` items, ``n = n1 + n2``, ``m`` rows and rank ``r``. A truth is any
pair of factors ``U`` and ``V``: ``X*`` is ``U V'`` with each row centred, and ``Z*`` its balanced
factors. No function forms an ``n1`` by ``n2`` matrix.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh

from ._diagnosis import Diagnosis, diagnose, practical_sample_size
from ._engine.linalg import centred_svd
from ._likelihoods.links import fisher_information
from ._observations.reading import read_rows
from ._settings import check_link
from ._solvers.point.pgd import sampling_constant
from ._typing import TableLike
from ._validation import check_share, check_size

__all__ = [
    "Diagnosis",
    "Guarantee",
    "aligned_error",
    "balanced_factors",
    "condition_number",
    "diagnose",
    "guarantee",
    "incoherence",
    "link_constants",
    "practical_sample_size",
    "sampling_constant",
    "sampling_deviation",
    "utility_error",
]


def _factors(U: ArrayLike, V: ArrayLike, names: str = "U and V") -> tuple[np.ndarray, np.ndarray]:
    U, V = np.asarray(U, dtype=np.float64), np.asarray(V, dtype=np.float64)
    if not (U.ndim == V.ndim == 2 and U.shape[1] == V.shape[1] and len(U) and len(V) > 1):
        raise ValueError(
            f"{names} must have shapes (n_users, rank) and (n_items, rank), with at least two "
            f"items. Got {U.shape} and {V.shape}."
        )
    if not (np.isfinite(U).all() and np.isfinite(V).all()):
        raise ValueError(f"{names} must be finite.")
    return U, V


def _truth(U: ArrayLike, V: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin SVD of ``X*``, which must have full rank."""
    U, V = _factors(U, V, "The true U and V")
    left, values, right = centred_svd(U, V)
    rank = np.sum(values > 1e-10 * np.linalg.norm(U) * np.linalg.norm(V))
    if not 0 < rank == U.shape[1]:
        raise ValueError(
            f"The truth is rank-deficient: its factors have {U.shape[1]} columns, but its "
            f"row-centred utilities have rank {rank}."
        )
    return left, values, right


def balanced_factors(U: ArrayLike, V: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of ``Z* = [U*; V*] Sigma*^(1/2)``, from the SVD of ``X*``.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The truth.
    """
    left, values, right = _truth(U, V)
    return left * np.sqrt(values), right * np.sqrt(values)


def incoherence(U: ArrayLike, V: ArrayLike) -> float:
    """``mu = n max |Z*_row|^2 / |Z*|_F^2``: 1 when all rows are equally long.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The truth.
    """
    squares = np.square(np.vstack(balanced_factors(U, V))).sum(axis=1)
    return float(squares.max() / squares.mean())


def condition_number(U: ArrayLike, V: ArrayLike) -> float:
    """``kappa = sigma_1 / sigma_r`` of ``X*``.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The truth.
    """
    values = _truth(U, V)[1]
    return float(values[0] / values[-1])


def link_constants(max_margin: float, link: str = "logistic") -> tuple[float, float]:
    """``xi`` and ``Xi``: the least and greatest Fisher information at margins up to this size.

    Parameters
    ----------
    max_margin : float
    link : {"logistic", "probit"}, default="logistic"

    Examples
    --------
    >>> [round(value, 3) for value in link_constants(2.0)]
    [0.105, 0.25]
    """
    margins = np.array([check_size("max_margin", max_margin), 0])
    least, greatest = fisher_information(check_link(link), margins)
    return float(least), float(greatest)


def _mismatch(U: np.ndarray, V: np.ndarray, U_true: np.ndarray, V_true: np.ndarray) -> ValueError:
    return ValueError(
        f"The shapes do not match: the factors have {U.shape} and {V.shape}, and the truth has "
        f"{U_true.shape} and {V_true.shape}. Index the truth by users_ and items_."
    )


def aligned_error(U: ArrayLike, V: ArrayLike, U_true: ArrayLike, V_true: ArrayLike) -> float:
    """``|Delta|_F``: the least ``|Z - Z* Q|_F`` over orthogonal ``Q``, for ``Z = [U; V]``.

    The paper's figures divide it by ``sqrt(n1 n2)``.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The estimate.
    U_true, V_true : array-like
        The truth, with the same users and items in its rows.
    """
    (U, V), (U_true, V_true) = _factors(U, V), balanced_factors(U_true, V_true)
    if (U.shape, V.shape) != (U_true.shape, V_true.shape):
        raise _mismatch(U, V, U_true, V_true)
    point, truth = np.vstack([U, V]), np.vstack([U_true, V_true])
    left, _, right = np.linalg.svd(truth.T @ point)
    return float(np.linalg.norm(point - truth @ (left @ right)))


def utility_error(U: ArrayLike, V: ArrayLike, U_true: ArrayLike, V_true: ArrayLike) -> float:
    """The root mean square entry of the row-centred ``U V' - X*``. The ranks may differ.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The estimate.
    U_true, V_true : array-like
        The truth, with the same users and items in its rows.
    """
    (U, V), (U_true, V_true) = _factors(U, V), balanced_factors(U_true, V_true)
    if (len(U), len(V)) != (len(U_true), len(V_true)):
        raise _mismatch(U, V, U_true, V_true)
    # Expanding the square instead would lose half of the digits.
    values = centred_svd(np.hstack([U, -U_true]), np.hstack([V, V_true]))[1]
    return float(np.linalg.norm(values) / np.sqrt(len(U) * len(V)))


class Guarantee(NamedTuple):
    """What Theorem 4.1 asks and promises for one truth.

    Attributes
    ----------
    sample_size : float
        The least ``m``.
    step : float
        The largest ``eta``.
    rate : float
        ``alpha eta / 4``. At that step, the squared error shrinks by the factor ``1 - rate``.
    neighbourhood : float
        ``tau / 50``, the size of the region to start in.
    balance : float
        ``lambda = xi gamma / 4``.
    radius : float
        ``beta``, for a start with the norm of the truth.
    tau, alpha : float
        The paper's constants of these names.
    """

    sample_size: float
    step: float
    rate: float
    neighbourhood: float
    balance: float
    radius: float
    tau: float
    alpha: float


def guarantee(
    U: ArrayLike, V: ArrayLike, *, link: str = "logistic", delta: float = 0.05
) -> Guarantee:
    """Theorem 4.1 for this truth, with failure probability `delta`.

    It covers ``solver="pgd"`` on noiseless outcomes. ``xi`` is taken over margins up to
    ``2 beta^2``, the most that rows of length ``beta`` allow.

    Parameters
    ----------
    U, V : array-like of shapes (n_users, rank) and (n_items, rank)
        The truth.
    link : {"logistic", "probit"}, default="logistic"
    delta : float, default=0.05
    """
    delta = check_share("delta", delta)
    left, values, right = _truth(U, V)
    n, mu = len(left) + len(right), incoherence(U, V)
    radius = 4 / 3 * np.sqrt(mu * 2 * values.sum() / n)
    least, greatest = link_constants(2 * radius**2, link)
    gamma = sampling_constant(len(left), len(right))
    tau, alpha = least / greatest, least * gamma * values[-1]
    difficulty = (mu * len(values) * values[0] / values[-1]) ** 2
    with np.errstate(divide="ignore", over="ignore"):  # A tau that underflows asks for infinite m.
        sample_size = 1e7 * difficulty / np.float64(tau) ** 2 * n * log(8 * n / delta)
    step = 2.5e-6 * tau / (difficulty * greatest * gamma * values[-1])
    numbers = sample_size, step, alpha * step / 4, tau / 50, least * gamma / 4, radius, tau, alpha
    return Guarantee(*map(float, numbers))


def sampling_deviation(X: TableLike, U: ArrayLike, V: ArrayLike, *, dual: bool = False) -> float:
    """How far the rows' sampling operator is from its expectation under uniform sampling.

    A row's sampling matrix is ``A = e_u (e_i - e_j)'``, and its dual ``B = e_u (e_i + e_j)'``.
    This is the largest relative gap between ``mean <A, Y>^2`` and its expectation, over the
    row-centred ``Y`` that are tangent to the rank-``r`` matrices at ``X*``. It falls like
    ``m^(-1/2)``; below 1, the rows determine the truth locally.

    Parameters
    ----------
    X : rows
        Rows whose ids are row numbers of `U` and `V`.
    U, V : array-like
        The truth.
    dual : bool, default=False
        Whether to use ``B``.
    """
    left, _, right = _truth(U, V)
    (n1, rank), n2, rows = left.shape, len(right), read_rows(X)
    for ids, n in ((rows.users.ids, n1), (rows.items.ids, n2)):
        if ids.dtype == object or ids[0] < 0 or ids[-1] >= n:
            raise ValueError(f"The ids in X must be row numbers of the truth, below {n1} and {n2}.")
    if dual and n2 < 3:
        raise ValueError("The dual operator needs at least three items.")
    n_rows, sign = len(rows), 1.0 if dual else -1.0

    def selector(codes: np.ndarray, n: int) -> csr_array:
        return csr_array((np.ones(n_rows), (np.arange(n_rows), codes)), shape=(n_rows, n))

    users = selector(rows.users.ids[rows.user], n1)
    first, second = (selector(rows.items.ids[side], n2) for side in (rows.first, rows.second))
    items = first + sign * second
    user_side, item_side = users @ left, items @ right
    expected = sampling_constant(n1, n2) * ((n2 - 2) / n2 if dual else 1) * n_rows

    def tangent(C: np.ndarray, D: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project onto orthonormal coordinates of ``Y = C right' + left D'``."""
        return C - left @ (left.T @ C), D - D.mean(axis=0)

    def gap(vector: np.ndarray) -> np.ndarray:
        C, D = tangent(*np.split(vector.reshape(-1, rank), [n1]))
        seen = (item_side * (users @ C) + user_side * (items @ D)).sum(axis=1, keepdims=True)
        back = tangent(users.T @ (seen * item_side), items.T @ (seen * user_side))
        return (np.vstack(back) / expected - np.vstack([C, D])).ravel()

    size = (n1 + n2) * rank
    start = np.random.default_rng(0).normal(size=size)
    # The shift keeps the operator from being exactly zero, on which the iteration cannot start.
    operator = LinearOperator((size, size), lambda v: gap(v) + 1e-12 * v.ravel(), dtype=np.float64)
    return float(abs(eigsh(operator, 1, v0=start, tol=1e-6, return_eigenvectors=False)[0]))
