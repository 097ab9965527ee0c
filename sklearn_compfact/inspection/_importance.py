"""Which features matter, for the shared score and for tastes."""

import numpy as np

from .._model.population import Population, Regression
from .._snapshot import snapshot_of
from .._typing import Columns, Estimator


def _of_items(population: Population, regression: Regression) -> tuple[np.ndarray, np.ndarray]:
    """For a unit of each feature: the shared score that it adds, and the SD of that over users."""
    coefficients = regression.coefficients.astype(np.float64)
    shared = coefficients @ population.typical_user
    return shared, np.sqrt(coefficients**2 @ population.unseen_user_variance())


def _of_users(population: Population, regression: Regression) -> tuple[np.ndarray, np.ndarray]:
    """For a unit of each feature: the utilities' change along the shared score, and across it."""
    items = population.item_mean - population.item_mean.mean(axis=0, dtype=np.float64)
    gram, coefficients = items.T @ items / len(items), regression.coefficients
    covariance = gram @ population.typical_user * population.item_bias
    shared = coefficients @ covariance / np.sqrt(covariance @ population.typical_user + 1e-30)
    return shared, np.sqrt((((coefficients @ gram) * coefficients).sum(axis=1) - shared**2).clip(0))


def feature_importance(estimator: Estimator) -> Columns:
    """How far each feature moves utilities, for one standard deviation of that feature.

    The unit is the link's, for items that the user has not compared.

    Parameters
    ----------
    estimator : fitted estimator of this package

    Returns
    -------
    columns : dict of ndarray
        ``side`` ("item" or "user"), ``column`` (as in the table), ``feature`` (one of its labels or
        numbers), ``shared``, ``taste`` and ``importance`` (their root sum of squares), highest
        first. For an item's feature, ``shared`` is the change in the average user's utility, and
        ``taste`` the standard deviation of that change over users. For a user's feature, they are
        the standard deviations over items of the change along the shared score, and of the rest.
    """
    model, parts = snapshot_of(estimator).model, []
    population = model.population
    # Where answers never contradict each other, the utilities' own scale is arbitrary.
    unit = np.sqrt(population.flattening())
    for side, encoder, regression, effects in zip(
        ("item", "user"),
        model.catalogue.encoders,
        (population.item_regression, population.user_regression),
        (_of_items, _of_users),
        strict=True,
    ):
        if regression is not None:
            shared, taste = np.sqrt(regression.spread) * effects(population, regression) / unit
            sources = np.array(encoder.source_names, dtype=object)[encoder.sources]
            sides, names = np.full(len(shared), side, object), np.array(encoder.names, dtype=object)
            parts.append((sides, sources, names, shared, taste, np.hypot(shared, taste)))
    if not parts:
        raise ValueError(
            "feature_importance needs a model that was fitted with item_features or user_features."
        )
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[-1], kind="stable")
    titles = "side", "column", "feature", "shared", "taste", "importance"
    return {title: column[order] for title, column in zip(titles, columns, strict=True)}
