"""Items and users that are known by their features alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.ids import Column, Place
from .._data.vocabulary import Vocabulary
from .._solvers.variational.regression import predict
from .model import Model
from .tables import Cohort
from .users import People


def with_items(model: Model, ids: Vocabulary, features: Any) -> Model:
    """Add those of these items that the model lacks. `features` has a row for each id."""
    old, new = model.population, np.flatnonzero(model.items.find(ids.ids) < 0)
    if not len(new):
        return model
    items = Vocabulary.union(model.items.ids, ids.ids[new])
    population, places = old.of_items(model.items.find(items.ids)), items.find(ids.ids[new])
    assert old.item_regression
    population.mean[places] = predict(old.item_regression, features[new])
    if population.sampling_offset is not None and (slopes := old.offset_coefficients) is not None:
        of_offset = old.item_regression._replace(coefficients=slopes)
        population.sampling_offset[places] = predict(of_offset, features[new])
    population.variance[places] = old.item_prior
    codes = np.append(items.find(model.items.ids), np.arange(len(items), len(population.mean)))
    cohorts = tuple(Cohort(cohort.users.recoded(codes), population) for cohort in model.cohorts)
    return Model(replace(model.catalogue, vocabulary=items, population=population), cohorts)


def with_users(model: Model, ids: Vocabulary, features: Any) -> Model:
    """Add those of these users that the model lacks."""
    population = model.population
    new = np.flatnonzero(model.user_codes(Column(ids.ids, None, Place("features"))) < 0)
    if not len(new):
        return model
    offset = np.zeros((len(new), population.rank + 1), population.mean.dtype)
    if population.user_regression:  # One global ranking has none.
        offset[:] = predict(population.user_regression, features[new])
    variance = np.tile(population.taste_prior, (len(new), 1))
    people = People(population.typical_user + offset, variance, offset, np.zeros(len(new)))
    return model.with_users(model.cohorts[0].users.others(Vocabulary(ids.ids[new]), people))
