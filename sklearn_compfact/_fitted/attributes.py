"""The public attributes of a fitted estimator."""

from typing import Any

import numpy as np

from .._data.schema import Schema
from .._model.model import Model
from .._solvers.contract import Record
from .base import ModelHolder


class Attributes(ModelHolder):
    """Ids, factors and coefficients."""

    @staticmethod
    def _attributes(model: Model, record: Record, schema: Schema) -> dict[str, Any]:
        """All that a fit sets. The attributes that `fold_in` can change are properties."""
        covariates = model.population.covariates
        names = {"feature_names_in_": np.array(schema.names, dtype=object)} if schema.framed else {}
        return {
            **names,
            "_schema": schema,
            "_model": model,
            "_record": record,
            "classes_": np.array([0, 1]),
            "n_features_in_": len(schema.names) or 3,
            "rank_": model.population.rank,
            "position_bias_": model.population.position_bias,
            "quirk_variance_": float(model.population.quirk_variance[0]),
            "covariate_names_": np.array(covariates.names, dtype=object),
            "coef_": model.population.coefficients()[: len(covariates.names)],
            "alpha_": record.alpha,
            "n_iter_": len(record.losses),
            "loss_curve_": list(record.losses),
        }

    @property
    def users_(self) -> np.ndarray:
        """The users' ids, sorted."""
        return self._fitted.users.vocabulary.ids.copy()

    @property
    def items_(self) -> np.ndarray:
        """The items' ids, sorted."""
        return self._fitted.items.ids.copy()

    @property
    def user_factors_(self) -> np.ndarray:
        """How each user departs from the average one. Shape (n_users, rank_)."""
        model = self._fitted
        # This part of every user's factors is shown in `item_bias_`.
        typical = model.population.typical_user[1:] * model.population.item_bias
        return model.users.people.mean[:, 1:] - typical

    @property
    def user_slope_(self) -> np.ndarray:
        """How closely each user follows the shared score: 1 on average, and 0 for not at all."""
        return self._fitted.users.people.mean[:, 0].copy()

    @property
    def user_coef_(self) -> np.ndarray:
        """Each user's coefficients, in the covariates' own units. Shape (n_users, n_covariates)."""
        model = self._fitted
        population, cells = model.population, model.users.cells
        covariates = population.covariates
        values = model.users.people.mean.astype(float) @ population.mean[population.n_items :].T
        has_cells = np.diff(cells.start) > 0
        places = cells.start[1:][has_cells, None] + np.arange(-len(covariates), 0)
        values[has_cells] += cells.columns.quirk[places]
        return values @ covariates.transform[: len(covariates.names)].T

    @property
    def item_factors_(self) -> np.ndarray:
        """Shape (n_items, rank_)."""
        return self._fitted.population.item_mean[:, 1:].copy()

    @property
    def item_bias_(self) -> np.ndarray:
        """The average user's utility for each item, centred."""
        return self._fitted.population.shared_scores()
