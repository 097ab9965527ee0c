"""What covariates are worth to the population. See "Coefficients" in docs/choice-method.md."""

import numpy as np
from scipy.special import ndtri

from .._snapshot import Snapshot, snapshot_of
from .._typing import Columns, Estimator
from .._validation import check_share


def with_uncertainty(estimator: Estimator, caller: str) -> Snapshot:
    """Of an estimator whose model must know its own uncertainty."""
    if not (now := snapshot_of(estimator)).model.population.bayesian:
        raise ValueError(
            f'{caller} needs a model fitted with solver="variational". The point solvers have no '
            "uncertainty to make intervals from."
        )
    return now


def critical_value(confidence: float) -> float:
    """The half-width of a normal interval, in standard errors."""
    return float(-ndtri((1 - check_share("confidence", confidence)) / 2))


def coefficients(estimator: Estimator, *, confidence: float = 0.9) -> Columns:
    """Each covariate's mean coefficient, how sure that is, and how much users differ in it.

    Parameters
    ----------
    estimator : fitted estimator with the default solver
    confidence : float, default=0.9
        The share of intervals that hold the true mean.

    Returns
    -------
    columns : dict of ndarray
        ``covariate``, ``mean``, ``std_error``, ``lower``, ``upper`` and ``spread`` (the standard
        deviation over users), in utility for each unit of the covariate. A fitted position bias
        is the last row, named "position".

    Examples
    --------
    >>> from sklearn_compfact import PairwiseMatrixFactorization
    >>> X, y = 50 * [("u", "a", "b"), ("u", "b", "a")], 75 * [1] + 25 * [0]
    >>> model = PairwiseMatrixFactorization(0, fit_position_bias=True).fit(X, y)
    >>> table = coefficients(model)
    >>> table["covariate"].tolist(), table["mean"].round(1).tolist()  # log(3)
    (['position'], [1.1])
    """
    population = with_uncertainty(estimator, "coefficients").model.population
    covariates, critical = population.covariates, critical_value(confidence)
    names = [*covariates.names, *["position"] * covariates.position]
    loadings = covariates.transform @ population.mean[population.n_items :]
    variance = loadings**2 @ population.unseen_user_variance()
    variance += covariates.transform**2 @ population.quirk_variance[1:]
    mean, error = population.coefficients(), population.coefficient_error
    return {
        "covariate": np.array(names, dtype=object),
        "mean": mean,
        "std_error": error,
        "lower": mean - critical * error,
        "upper": mean + critical * error,
        "spread": np.sqrt(variance),
    }
