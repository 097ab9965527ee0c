"""The population's shares in a scenario. See "Shares" in docs/choice-method.md."""

from typing import Any

import numpy as np
from scipy.special import expit

from .._likelihoods.links import LOGIT_SLOPE
from .._limits import MAX_WEIGHT, check_limit
from .._model.model import Model
from .._model.occasions import Occasions, choice_probabilities
from .._snapshot import Snapshot
from .._tables.ids import query
from .._tables.values import Place, read_numbers
from .._typing import Columns, Estimator, Ids, Name, Names, TableLike
from ._coefficients import critical_value, with_uncertainty

# The interval's cost grows with the cube of the offers: under a second at this many.
_MAX_OFFERS = 200
# Offers at a time, so that a million users take little memory.
_BLOCK = 1 << 18
# A change of utility that is small beside the logit's curvature, and large beside rounding.
_NUDGE = 0.01


def _people(now: Snapshot, weights: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The users who make up the population, their shares of it, and the people that each is.

    The code -1 is anyone new.
    """
    if weights is not None:
        if not hasattr(weights, "items"):
            raise TypeError(f"weights must map users to numbers. Got {type(weights).__name__}.")
        given = dict(weights.items())
        codes = now.user_codes(query(list(given), "the users of weights"), known=True)
        place, what = Place("weights"), "a finite, non-negative weight"
        values = read_numbers(list(given.values()), len(given), place, what, 0, MAX_WEIGHT)
        if not values.any():
            raise ValueError("weights holds no positive weight.")
        return codes, values / values.sum(), 1
    model, people = now.model, now.model.users
    voted = people.weight > 0
    if not (model.population.personal and voted.any() and people.level[voted].all()):
        return np.full(1, -1, np.int32), np.ones(1), 1
    codes = model.user_codes(people.vocabulary.ids[voted])
    values = (people.level * people.n_people)[voted]
    return codes, values / values.sum(), people.n_people[voted]


def _for_users(scenario: Occasions, users: np.ndarray) -> Occasions:
    return scenario.take(np.zeros(len(users), np.intp))[0]._replace(user=users)


def _logit_variance(model: Model, scenario: Occasions) -> np.ndarray:
    """Of each share's log-odds, from the shared scores' variance, by the delta method."""
    population, n = model.population, len(scenario.item)
    nudged = _for_users(scenario, np.full(n + 1, -1, np.int32))
    nudged = nudged._replace(log_share=_NUDGE * np.eye(n + 1, n).ravel())
    chances = choice_probabilities(model, nudged).reshape(n + 1, n)
    # The shares of the others, added up: 1 less a large share would round to 0.
    log_odds = np.log(chances) - np.log(chances @ (1 - np.eye(n)))
    slopes = (log_odds[:-1] - log_odds[-1]).T * (LOGIT_SLOPE[population.link] / _NUDGE)
    np.fill_diagonal(slopes, 0)
    np.fill_diagonal(slopes, -slopes.sum(axis=1))  # What all offers share changes nothing.

    items, which = np.unique(scenario.item, return_inverse=True)
    own = model.catalogue.common.members[np.maximum(items, -1), 1, 0]
    factor, values = population.coefficient_factor, scenario.values - scenario.values[0]
    shared = factor[np.maximum(scenario.item, 0)] * (scenario.item >= 0)[:, None]
    shared += values @ factor[population.n_items :][: values.shape[1]]
    return (slopes @ np.eye(len(items))[which]) ** 2 @ own + ((slopes @ shared) ** 2).sum(axis=1)


def _shares(
    model: Model, scenario: Occasions, users: np.ndarray, weights: np.ndarray, counts: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each offer's share, and the standard error of its log-odds."""
    n = len(scenario.item)
    if n == 1:
        return np.ones(1), np.zeros(1)
    share, squares = np.zeros((2, n))
    for start in range(0, len(users), _BLOCK // n):
        block = slice(start, start + _BLOCK // n)
        chances = choice_probabilities(model, _for_users(scenario, users[block])).reshape(-1, n)
        share += weights[block] @ chances
        squares += weights[block] @ chances**2
    sampling = (squares - share**2).clip(0) * (weights @ (weights / counts))
    sampling /= np.maximum(share * (1 - share), 1e-6) ** 2
    # The scores' variance includes the sampling of the fit's users, but not of those picked.
    return share, np.sqrt(np.maximum(_logit_variance(model, scenario), sampling))


def choice_shares(
    estimator: Estimator,
    offers: TableLike,
    shown: Names = "shown",
    scenario: Name = None,
    *,
    none: Ids = None,
    weights: Any = None,
    confidence: float = 0.9,
) -> Columns:
    """The share of the population that would pick each offer, with an interval.

    Parameters
    ----------
    estimator : fitted estimator with the default solver
    offers : table
        A row for each offer, with the fit's covariates under their names without `delta_`.
        A scenario may have up to 200 offers.
    shown : column name or None
        The item, which the model must know. None means that offers differ by their covariates
        alone.
    scenario : column name, default=None
        Tells several scenarios apart.
    none : id, default=None
        The "none of these" item. It gets a row after all others where a scenario does not list it.
    weights : dict or series from user to weight, default=None
        Who makes up the population. By default it is the model's users, weighted as in the fit.
    confidence : float, default=0.9

    Returns
    -------
    columns : dict of ndarray
        ``item``, ``share``, ``lower`` and ``upper``, in the order of `offers`, and first
        ``scenario`` if there is one.
    """
    critical = critical_value(confidence)
    with with_uncertainty(estimator, "choice_shares") as now:
        # A misspelt name would pass for a new item, so all must be known.
        encoded, order, entries, table = now.occasions(offers, None, shown, scenario, none, True)
        check_limit(int(np.diff(encoded.start).max()), _MAX_OFFERS, "offers in one scenario")
        people, (share, error) = _people(now, weights), np.empty((2, len(order)))
        for k in range(len(encoded.user)):
            one, rows = encoded.take(np.array([k]))
            share[order[rows]], error[order[rows]] = _shares(now.model, one, *people)
    share = share.clip(max=1)
    with np.errstate(divide="ignore"):
        log_odds = np.log(share) - np.log1p(-share)
    columns = {}
    if scenario is not None:
        names = table.ids(scenario)
        listed = np.unique(entries.group[: table.n_rows], return_index=True)[1]
        columns["scenario"] = names.values[listed][entries.group]
    return columns | {
        "item": entries.item.values,
        "share": share,
        "lower": expit(log_odds - critical * error),
        "upper": expit(log_odds + critical * error),
    }
