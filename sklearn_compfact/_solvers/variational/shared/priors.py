"""The learned variances. Each has a hyperprior: a few assumed observations of a typical size.

See "The priors" in docs/model.md.
"""

from typing import Any, NamedTuple

import numpy as np

# Noise-free orders ask for an infinite scale. At this one the link's own noise no longer matters.
MOST_VARIANCE = 1e4


class Hyperprior(NamedTuple):
    n_assumed: float
    size: float
    most: float = MOST_VARIANCE

    def mackay(self, squares: Any, n_determined: Any) -> Any:
        """MacKay's update: the squared means, over the number of them that the data determine."""
        variance = (squares + self.n_assumed * self.size) / (n_determined + self.n_assumed)
        return np.minimum(variance, self.most)

    def scoring(self, variance: Any, score: Any, information: Any) -> tuple[Any, Any]:
        """From twice the score and information: the gradient and step in the log variance."""
        gradient = (variance * score + self.n_assumed * (self.size / variance - 1)) / 2
        gradient = np.where((variance >= self.most) & (gradient > 0), 0, gradient)
        curvature = variance**2 * information + self.n_assumed * (self.size / variance + 1)
        return gradient, 2 * gradient / curvature

    def penalty(self, variance: Any) -> float:
        """Its part of the objective. A variance of zero is one that is not learned."""
        ratio = np.asarray(variance, np.float64).reshape(-1) / self.size
        ratio = ratio[ratio > 0]
        return float(self.n_assumed / 2 * (np.log(ratio) + 1 / ratio - 1).sum())


# Items differ by about half a unit of log-odds until the data say otherwise.
SCORE = Hyperprior(1, 0.3)
# The trend along the comparison graph, and a component, must be earned from the data.
TREND = Hyperprior(1, 0.1)
_LOADING = Hyperprior(1, 0.01)
# People's coefficients nearly always go together, so covariates add loadings of this size.
_COVARIATE_LOADING = 0.2
# These two have more weight, because a handful of users cannot tell them from noise.
QUIRK = Hyperprior(4, 0.2)
# Slopes that vary by more than their mean would turn the shared score into one more component.
SLOPE = Hyperprior(4, 0.05, most=1.0)
# The fixed prior variance of a covariate's shared score, in its own unit: all but flat.
COEFFICIENT_VARIANCE = 100.0


def loading_hyperprior(n_covariates: int, n_members: int) -> Hyperprior:
    """Each covariate adds an observation, weighted by the covariates' share of the members."""
    added = n_covariates**2 / n_members
    count = _LOADING.n_assumed + added
    squares = _LOADING.n_assumed * _LOADING.size + added * _COVARIATE_LOADING
    return Hyperprior(count, squares / count)
