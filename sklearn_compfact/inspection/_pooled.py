"""One score for each item and one coefficient for each covariate, by Newton's method."""

import warnings
from collections.abc import Iterator
from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.exceptions import ConvergenceWarning

from ._design import Design, Runs, Sums, run_products
from ._votes import Votes

# The prior's precision, for an SD of 100. It only keeps finite what the votes cannot tell at all.
FLAT = 1e-4
# Each item gets half a tie, spread over its own rows, much as under Firth's penalty. At 13 votes an
# item, a whole tie shrank the scores by a tenth.
_TIES = 0.5
# Rows at a time, so that NumPy's temporaries stay in the cache.
_BLOCK = 1 << 14
# The last step is one of about a standard error each, that changes margins by less than this.
# Newton's method leaves an error of its square, and the Hessian is off by half a percent at most.
_LAST_STEP = 5e-3
_MAX_STEPS = 200
# Far more than the relative rounding of a sum, and far less than matters to a score.
_ROUNDING = 1e-12
# A long table starts from a fit to every 17th row, which halves the passes over all rows.
_STRIDE, _LONG = 17, 100_000


def probability(margin: np.ndarray, probit: bool) -> np.ndarray:
    return special.ndtr(margin) if probit else 0.5 + 0.5 * np.tanh(margin / 2)


def _logistic(margin: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    """The loss of a pair with the outcome `target`, and its first two derivatives."""
    odds = np.exp(-np.abs(margin))
    ahead = 1 / (1 + odds)
    loss = np.maximum(margin, 0) - target * margin - np.log(ahead)
    return loss, np.copysign(ahead - 0.5, margin) + (0.5 - target), odds * ahead * ahead


def _probit(margin: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    won, lost = special.log_ndtr(margin), special.log_ndtr(-margin)
    density = -(margin * margin + log(2 * pi)) / 2
    up, down = np.exp(np.minimum(density - won, 50)), np.exp(np.minimum(density - lost, 50))
    curvature = target * up * (up + margin) + (1 - target) * down * (down - margin)
    return -target * won - (1 - target) * lost, (1 - target) * down - target * up, curvature


class Terms(NamedTuple):
    """The loss, and its derivatives in the margins of some rows."""

    rows: slice
    design: Design
    loss: float
    slope: np.ndarray
    curvature: np.ndarray
    chance: np.ndarray | None = None  # in rows of choices, the probability that the loser had


class Pooled:
    """The penalised likelihood of the votes. Its methods take a weight for each row."""

    def __init__(self, votes: Votes, probit: bool, precision: float = FLAT) -> None:
        design, n_pairs = votes.design, votes.n_pairs
        self.design, self.probit = design, probit
        self._choice_start, self._share = votes.choice_start, votes.share
        part = _TIES / np.maximum(design.item_totals(votes.count), 1)
        self._mass, self._target = np.empty((2, len(votes.count)))
        for rows in blocks(0, len(votes.count)):
            ties = part.take(design.first[rows]) + part.take(design.second[rows])
            real = np.arange(rows.start, rows.stop) < n_pairs if rows.stop > n_pairs else 1
            self._mass[rows] = mass = real + ties
            self._target[rows] = (real * votes.outcome[rows] + ties / 2) / mass
        # A coefficient's prior is for a covariate of unit size, so that the unit does not matter.
        size = np.einsum("ij,ij->j", design.delta, design.delta) / len(design.delta)
        self._unit = np.append(np.ones(design.n_items), np.sqrt(np.where(size, size, 1)))
        self.precision = precision * self._unit**2

    def terms(self, parameters: np.ndarray, weight: np.ndarray, stride: int = 1) -> Iterator[Terms]:
        """Pairs in blocks, and then the choices."""
        n_pairs, link = self._choice_start[0], _probit if self.probit else _logistic
        for rows in (*blocks(0, n_pairs, stride), slice(n_pairs, len(weight))):
            if rows.start == rows.stop:
                continue
            design, mass = self.design.take(rows), weight[rows] * self._mass[rows]
            margin = design.margins(parameters)
            loss, slope, curvature = link(margin, self._target[rows])
            terms = Terms(rows, design, mass @ loss, mass * slope, mass * curvature)
            yield terms if rows.start < n_pairs else self._with_choices(terms, margin, weight[rows])

    def _with_choices(self, ties: Terms, margin: np.ndarray, weight: np.ndarray) -> Terms:
        begin, size = self._choice_start[:-1] - self._choice_start[0], np.diff(self._choice_start)
        shift = np.maximum(np.maximum.reduceat(-margin, begin), 0)
        odds = self._share * np.exp(-margin - shift.repeat(size))
        total = np.exp(-shift) + np.add.reduceat(odds, begin)
        chance = odds / total.repeat(size)
        return ties._replace(
            loss=ties.loss + weight[begin] @ (shift + np.log(total)),
            slope=ties.slope - weight * chance,
            curvature=ties.curvature + weight * chance,
            chance=chance,
        )

    def derivatives(
        self, parameters: np.ndarray, weight: np.ndarray, stride: int = 1
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, its gradient and its Hessian."""
        # A sample of rows may lack an item, or its losses: a firm prior keeps the start sane.
        precision = self.precision if stride == 1 else self._unit**2
        loss, sums = precision @ parameters**2 / 2, Sums(self.design)
        overlap: np.ndarray | float = 0.0
        for terms in self.terms(parameters, weight, stride):
            loss += terms.loss
            sums.add(terms.design, terms.slope, terms.curvature)
            if (chance := terms.chance) is not None:
                start = (self._choice_start - self._choice_start[0]).astype(np.int32)
                runs = Runs(start, np.arange(len(chance), dtype=np.int32))
                scale = weight[self._choice_start[:-1]]
                overlap = run_products(terms.design, runs, chance, chance, scale)[0]
        hessian = sums.matrix()
        hessian -= overlap
        hessian[np.diag_indices_from(hessian)] += precision + _ROUNDING * hessian.diagonal()
        return loss, sums.vector + precision * parameters, hessian

    def solve(
        self, weight: np.ndarray, start: np.ndarray | None = None, stride: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best parameters, and the Hessian there."""
        if start is None and stride == 1 and self._choice_start[0] == len(weight) > _LONG:
            start = self.solve(weight, None, _STRIDE)[0]
        parameters = np.zeros(self.design.n_parameters) if start is None else start
        loss, gradient, hessian = self.derivatives(parameters, weight, stride)
        for _ in range(_MAX_STEPS):
            step = linalg.cho_solve(linalg.cho_factor(hessian), gradient)
            left = step @ gradient  # In squared standard errors.
            reach = np.abs(step * self._unit).max()
            if left < _LAST_STEP**2 or (left < len(step) and (reach < _LAST_STEP or stride > 1)):
                return parameters - step, hessian
            while True:
                trial = self.derivatives(parameters - step, weight, stride)
                if trial[0] <= loss * (1 + _ROUNDING) - step @ gradient / 100:
                    break
                step /= 4
            parameters, (loss, gradient, hessian) = parameters - step, trial
        warnings.warn("The pooled fit did not converge.", ConvergenceWarning, stacklevel=2)
        return parameters, hessian


def blocks(start: int, stop: int, stride: int = 1) -> list[slice]:
    length = _BLOCK * stride
    return [slice(row, min(row + length, stop), stride) for row in range(start, stop, length)]
