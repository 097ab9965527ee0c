"""Where the default solver begins."""

import warnings
from dataclasses import replace

import numpy as np

from ..._likelihoods.links import SHARPENING
from ..._model.population import Population
from ..._observations.covariates import Covariates
from ..contract import Settings
from ..regression import BothFeatures
from ..spectral import sketch_items
from .shared import graph
from .shared.components import FIRST_RANK, first_rank
from .shared.parameters import Parameters
from .users import repeats
from .users.shard import Shard, Shards

# Before the data speak, scores and tastes each have a variance of 1, and these smaller ones.
_QUIRK_VARIANCE, _SLOPE_VARIANCE, _UNCERTAIN_SHARE = 0.1, 0.1, 0.1
# With fewer users, nothing holds the slopes' mean at 1, and they can switch the shared score off.
_LEAST_SLOPED_USERS = 10


def _has_slopes(shards: Shards, settings: Settings) -> bool:
    return settings.personal and settings.item_bias and shards.size.n_users >= _LEAST_SLOPED_USERS


def most_components(shards: Shards, settings: Settings, covariates: Covariates) -> int:
    """The highest rank that the data can hold, if that is less than was asked."""
    size = shards.size
    return min(settings.rank, size.n_items - 1 + len(covariates), size.n_users - settings.item_bias)


def _sketched(
    shards: Shards, settings: Settings, covariates: Covariates, least_rank: int
) -> tuple[Population, int]:
    """A population from a sketch of the data, and the patience that its components need."""
    n_items, dtype = shards.size.n_items, shards.size.dtype
    most = max(min(most_components(shards, settings, covariates), FIRST_RANK), least_rank)
    sketch = sketch_items(shards, settings, min(most, n_items - 1))
    # The sketch knows nothing of covariates.
    rank, patience = first_rank(sketch.strengths[: 0 if covariates.names else None])
    rank = max(min(rank, most), least_rank)
    prior = np.append(settings.item_bias, np.full(rank, 1 / max(rank, 1))).astype(dtype)
    mean = np.zeros((n_items + len(covariates), rank + 1), dtype)
    mean[:n_items, 0], mean[:n_items, 1:n_items] = 2 * sketch.win_rate, sketch.directions[:, :rank]
    rng = np.random.default_rng([settings.seed, 1])
    mean[n_items:, 1:] = rng.normal(size=(len(covariates), rank))
    mean[:, 1:] *= np.sqrt(prior[1:])
    slope_variance = _SLOPE_VARIANCE * _has_slopes(shards, settings)
    population = Population(
        mean=mean,
        variance=np.tile(_UNCERTAIN_SHARE * prior, (len(mean), 1)),
        item_prior=prior,
        typical_user=np.eye(1, rank + 1, dtype=dtype)[0],
        taste_prior=np.append(slope_variance, np.ones(rank)).astype(dtype),
        quirk_variance=np.full(1 + len(covariates), _QUIRK_VARIANCE * settings.personal),
        coefficient_factor=np.zeros((len(mean), len(covariates))),
        link=settings.link,
        sharpening=SHARPENING[settings.link],
        covariates=covariates,
        trend_variance=1.0,
        item_bias=settings.item_bias,
        personal=settings.personal,
    )
    return population, patience


def _is_mature(shards: Shards, start: Population | None, settings: Settings) -> bool:
    """Whether `start` is a fit of this same model, which can simply go on."""
    return bool(
        start
        and start.bayesian
        and start.personal == settings.personal
        # A model from a format 1 file has no sharpening, and no quirks on the position.
        and start.sharpening == SHARPENING[settings.link]
        and (start.quirk_variance.all() or not settings.personal)
        and (start.taste_prior[0] > 0 or not _has_slopes(shards, settings))
    )


def _first_population(
    shards: Shards, settings: Settings, covariates: Covariates, start: Population | None
) -> tuple[Population, int]:
    """Take what `start` knows, and fill the rest from a sketch of the data."""
    if start and _is_mature(shards, start, settings):
        return replace(start, covariates=covariates), 0
    population, patience = _sketched(shards, settings, covariates, start.rank if start else 0)
    if start:
        population.item_mean[:, : start.rank + 1] = start.item_mean
    return population, patience


def _warn_of_explained(covariates: Covariates, explained: np.ndarray) -> None:
    names = covariates.labels
    if found := [names[k] for k in np.flatnonzero(explained)]:
        warnings.warn(
            f"The data cannot tell the effect of {', '.join(found)}: it never varies, or the items "
            "and the covariates before it fully explain it. Its coefficient is set by the prior.",
            stacklevel=2,
        )


def first_parameters(
    shards: Shards,
    settings: Settings,
    covariates: Covariates,
    start: Population | None,
    features: BothFeatures,
) -> tuple[Parameters, int]:
    """Read what the shared update needs to know of the rows, and set the parameters to a start."""
    n_items, n_rows = shards.size.n_items, shards.size.n_rows
    population, patience = _first_population(shards, settings, covariates, start)
    directions = graph.no_directions(n_items)
    if len(covariates) or n_items <= graph.MOST_GRAPH_ITEMS:
        (design,) = shards.total(Shard.design, graph.sample_stride(n_rows, n_items))
        directions = graph.directions(design, n_items, settings.item_bias, covariates.transform)
        _warn_of_explained(covariates, directions.explained)
    repeat_sums = None
    if settings.personal:
        (repeat_sums,) = shards.total(Shard.repeats)
        population = replace(population, repeat_dispersion=repeats.dispersion(repeat_sums))
        population = replace(population, repeat_correlation=repeats.correlation(repeat_sums))
    if not settings.personal:  # One global ranking has nothing for users' features to predict.
        features = features[0], None
    elif features[1]:
        people = np.concatenate(*shards.total(Shard.person_weights))
        features = features[0], features[1]._replace(weight=people)
    return Parameters(population, directions, repeat_sums, features), patience
