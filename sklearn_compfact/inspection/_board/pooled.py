"""One score for each item and one coefficient for each covariate, by Newton's method."""

import warnings
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from ..._engine.compiler import kernel, step
from ..._engine.linalg import column_dots
from ..._likelihoods.links import LOGISTIC, PROBIT, cross_entropy
from .design import Runs
from .votes import Votes

# The prior's precision, for an SD of 100. It only keeps finite what the votes cannot tell at all.
FLAT = 1e-4
# Each item gets half a tie, spread over its own rows, much as under Firth's penalty. At 13 votes an
# item, a whole tie shrank the scores by a tenth.
_TIES = 0.5
# The last step is one of about a standard error each, that changes margins by less than this.
# Newton's method leaves an error of its square, and the Hessian is off by half a percent at most.
_LAST_STEP = 5e-3
_MAX_STEPS = 200
# Far more than the relative rounding of a sum, and far less than matters to a score.
_ROUNDING = 1e-12
# A long table starts from a fit to every 17th row, which halves the passes over all rows.
_STRIDE, _LONG = 17, 100_000


@step
def _cross_entropies(link: int, weight: np.ndarray, unit: np.ndarray, out: np.ndarray) -> float:
    margin, slope, curvature, wins, losses, total = out[0], out[1], out[2], unit[0], unit[1], 0.0
    for t in range(len(weight)):
        terms = cross_entropy(link, margin[t], weight[t] * wins[t], weight[t] * losses[t])
        total, slope[t], curvature[t] = total + terms[0], terms[1], terms[2]
    return total


@kernel
def _as_pairs(link: int, weight: np.ndarray, unit: np.ndarray, out: np.ndarray) -> float:
    """The loss at the margins in ``out[0]``. Its slopes and curvatures go below those."""
    if link == PROBIT:
        return _cross_entropies(np.int64(PROBIT), weight, unit, out)
    return _cross_entropies(np.int64(LOGISTIC), weight, unit, out)


class Residuals(NamedTuple):
    """The loss, each row's margin, and the loss's derivatives in it."""

    loss: float
    margin: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    chance: np.ndarray  # in the rows of choices, the probability that the loser had


class Pooled:
    """The penalised likelihood of the votes. Its methods take a weight for each row."""

    def __init__(self, votes: Votes, link: int, precision: float = FLAT) -> None:
        self.design, self.link, rows = (design := votes.design), link, votes.rows
        self._begin = np.zeros(0, np.intp) if rows.size is None else np.flatnonzero(rows.size)
        n_pairs = min(self._begin[:1], default=len(rows))
        self._choices, self._share = slice(n_pairs, None), rows.filled("share")[n_pairs:]
        # The wins and losses of a row of weight 1, as a pair. That of a choice has only its tie.
        part = _TIES / 2 / np.maximum(design.item_totals(votes.count), 1)
        self._unit = np.tile(part.take(design.first) + part.take(design.second), (2, 1))
        self._unit[0, :n_pairs] += votes.outcome[:n_pairs]
        self._unit[1, :n_pairs] += 1 - votes.outcome[:n_pairs]
        # A coefficient's prior is for a covariate of unit size, so that the unit does not matter.
        size = column_dots(design.delta, design.delta) / len(design.delta)
        self._scale = np.append(np.ones(design.n_items), np.sqrt(np.where(size, size, 1)))
        self.precision, self._rough = precision * self._scale**2, False

    def residuals(self, parameters: np.ndarray, weight: np.ndarray) -> Residuals:
        out, weight = np.empty((3, len(weight))), np.require(weight, float, ["C", "W"])
        margin, slope, curvature = out
        self.design.margins(parameters, margin)
        loss, chance = _as_pairs(self.link, weight, self._unit, out), np.zeros(0)
        if len(self._begin):
            rows, begin = self._choices, self._begin - self._begin[0]
            size = np.diff(begin, append=len(self._share))
            shift = np.maximum(np.maximum.reduceat(-margin[rows], begin), 0)
            odds = self._share * np.exp(-margin[rows] - shift.repeat(size))
            total = np.exp(-shift) + np.add.reduceat(odds, begin)
            chance = odds / total.repeat(size)
            loss += weight[self._begin] @ (shift + np.log(total))
            slope[rows] -= weight[rows] * chance
            curvature[rows] += weight[rows] * chance
        return Residuals(loss, margin, slope, curvature, chance)

    def derivatives(
        self, parameters: np.ndarray, weight: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, its gradient and its Hessian."""
        loss, _, slope, curvature, chance = self.residuals(parameters, weight)
        gradient, hessian = self.design.products(slope, curvature)
        if len(chance):
            start = np.append(self._begin - self._begin[0], len(chance)).astype(np.int32)
            runs, scale = Runs(start, np.arange(start[-1], dtype=np.int32)), weight[self._begin]
            hessian -= self.design.take(self._choices).run_products(runs, chance, chance, scale)[0]
        hessian[np.diag_indices_from(hessian)] += self.precision + _ROUNDING * hessian.diagonal()
        pull = self.precision * parameters
        return loss + pull @ parameters / 2, gradient + pull, hessian

    def _rough_start(self, weight: np.ndarray) -> np.ndarray:
        sample = copy(self)
        sample.design, sample._rough = self.design.take(slice(None, None, _STRIDE)), True
        # A sample of rows may lack an item, or its losses: a firm prior keeps the start sane.
        sample._unit, sample.precision = self._unit[:, ::_STRIDE].copy(), self._scale**2
        return sample.solve(weight[::_STRIDE], np.zeros(len(self._scale)))[0]

    def solve(
        self, weight: np.ndarray, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best parameters, and the Hessian there."""
        if start is None and not len(self._begin) and len(weight) > _LONG:
            start = self._rough_start(weight)
        parameters = np.zeros(self.design.n_parameters) if start is None else start
        loss, gradient, hessian = self.derivatives(parameters, weight)
        for _ in range(_MAX_STEPS):
            move = linalg.cho_solve(linalg.cho_factor(hessian), gradient)
            left = move @ gradient  # In squared standard errors.
            reach = np.abs(move * self._scale).max()
            if left < _LAST_STEP**2 or (left < len(move) and (reach < _LAST_STEP or self._rough)):
                return parameters - move, hessian
            while True:
                trial = self.derivatives(parameters - move, weight)
                if trial[0] <= loss * (1 + _ROUNDING) - move @ gradient / 100:
                    break
                move /= 4
            parameters, (loss, gradient, hessian) = parameters - move, trial
        warnings.warn("The pooled fit did not converge.", ConvergenceWarning, stacklevel=2)
        return parameters, hessian
