"""Items and users that are known by their features alone."""

from dataclasses import replace

import numpy as np

from .._tables.vocabulary import Vocabulary
from .._typing import Matrix
from .lookups import Cohort
from .model import Model
from .users import Users


def with_items(model: Model, ids: Vocabulary, features: Matrix) -> Model:
    """Add those of these items that the model lacks. `features` has a row for each id."""
    old, new = model.population, np.flatnonzero(model.items.find(ids.ids) < 0)
    if not len(new):
        return model
    items = Vocabulary.union(model.items.ids, ids.ids[new])
    population, places = old.of_items(model.items.find(items.ids)), items.find(ids.ids[new])
    assert old.item_regression
    population.mean[places] = old.item_regression.predict(features[new])
    if population.sampling_offset is not None and (slopes := old.offset_coefficients) is not None:
        of_offset = old.item_regression._replace(coefficients=slopes)
        population.sampling_offset[places] = of_offset.predict(features[new])
    population.variance[places] = old.item_prior
    codes = np.append(items.find(model.items.ids), np.arange(len(items), len(population.mean)))
    cohorts = tuple(Cohort(cohort.users.recoded(codes), population) for cohort in model.cohorts)
    return Model(replace(model.catalogue, vocabulary=items, population=population), cohorts)


def with_users(model: Model, ids: Vocabulary, features: Matrix) -> Model:
    """Add those of these users that the model lacks."""
    population = model.population
    new = np.flatnonzero(model.user_codes(ids.ids) < 0)
    if not len(new):
        return model
    offset = np.zeros((len(new), population.rank + 1), population.mean.dtype)
    if population.user_regression:  # One global ranking has none.
        offset[:] = population.user_regression.predict(features[new])
    return _at_prior(model, ids.ids[new], offset)


def _at_prior(model: Model, ids: np.ndarray, offset: np.ndarray) -> Model:
    population, mean = model.population, model.population.typical_user + offset
    variance = np.tile(population.taste_prior * population.bayesian, (len(ids), 1))
    users = Users.by_taste(Vocabulary(ids), mean, len(population.covariates))
    return model.with_users(replace(users, variance=variance, prior_offset=offset))


def without_history(model: Model, ids: np.ndarray) -> Model:
    """Take those of these sorted users that the model has back to what their features say."""
    codes = model.user_codes(ids)
    ids, codes = ids[codes >= 0], codes[codes >= 0]
    if not len(ids):
        return model
    offset = np.empty((len(ids), model.population.rank + 1), model.population.mean.dtype)
    for cohort, rows, own in model.by_cohort(codes):
        offset[rows] = cohort.users.prior_offset[own]
    return _at_prior(model, ids, offset)
