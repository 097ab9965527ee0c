"""What the users' update reads, keeps and reports."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

# How many cells ahead a member's row is fetched into the cache.
AHEAD = 8


class Shared(NamedTuple):
    """What all users share, which their update holds fixed.

    A member is an item or a covariate. Column 0 is the shared score, on which a user has a slope,
    and the other columns are the components. Rows are padded with zeros.
    """

    members: np.ndarray  # (n_members, 2, width): the loadings' means, then their variances
    n_columns: int
    taste_sd: np.ndarray  # (width,): of the prior of a user's slope and components
    quirk_variance: np.ndarray  # (1 + n_covariates,): of all items, then of each covariate
    link: int
    repeat_dispersion: float
    repeat_correlation: float
    damping: float  # the share of the way to their new values that the sites move
    basis: np.ndarray  # (n_members, padded): directions in which the scores' Hessian is wanted
    noise: np.ndarray  # the fixed draws for choices


class Sites(NamedTuple):
    """The Gaussian factors that stand for the likelihood. Each has a precision and a gradient.

    The first four run on for one vector, so that loops may read past a user's end.
    """

    row_precision: np.ndarray  # (n_rows,): on the margin, for one vote. In a choice, the chance.
    row_force: np.ndarray  # (n_rows,): the gradient: nu, at 0, if cells are joint; else omega
    cell_precision: np.ndarray  # (n_cells,): on the utility, for users with independent cells
    cell_pull: np.ndarray  # (n_cells,): the quirk over its variance, were the fit 0
    joint: np.ndarray  # for each other user, a row of precisions for each cell, then the shifts
    joint_start: np.ndarray  # (n_users + 1,): users with independent cells take no room


class Beliefs(NamedTuple):
    """The users' prior means and posteriors."""

    prior_mean: np.ndarray  # (n_users or 1, width)
    person_weight: np.ndarray  # (n_users or 1,): how many people each user stands for
    mean: np.ndarray  # (n_users, width): the slope, then the components
    variance: np.ndarray  # (n_users, width)
    quirk: np.ndarray  # (n_cells,): its mean
    fit_variance: np.ndarray  # (n_cells,): of the part of the utility that the taste explains
    repeats: np.ndarray  # (n_users or 0, 6): the sums behind each user's own dispersion
    covariance: np.ndarray  # for each user with joint cells, a triangle over taste and utilities
    covariance_start: np.ndarray  # (n_users + 1,)


class Sum(IntEnum):
    """The entries of `Evidence.totals`. All but the last are the fields of `Totals`."""

    LOSS = 0
    SCALE_GRADIENT = 1
    SCALE_HESSIAN = 2
    REPEAT_RESIDUAL = 3
    GAIN = 4  # the nats that the users had left to gain


class Evidence(NamedTuple):
    """Sums over users. The kernel fills one of each for each block of users."""

    members: np.ndarray  # (n_members, 2, width): the loadings' gradient, then their precision
    hessian_basis: np.ndarray  # the shared scores' Hessian times `Shared.basis`
    lag: np.ndarray  # along that basis: the rows' own gradient less that in `members`
    moments: np.ndarray  # (width + 2, width): of the tastes' offsets: E[zz'], E[z], E[z]^2
    quirks: np.ndarray  # (1 + n_covariates, 2): twice the score and the information of a variance
    totals: np.ndarray  # by `Sum`

    def is_sound(self, n_people: float) -> bool:
        """Whether all is finite, and tastes are within a hundred of their prior's deviations."""
        finite = all(np.isfinite(part.sum()) for part in self)
        return finite and bool(self.moments[-1].max() < 1e4 * n_people)


class Cells(NamedTuple):
    """A thread's working space for the cells of one user."""

    member: np.ndarray  # (n,): each cell's code
    quirk_variance: np.ndarray  # (n,)
    member_variance: np.ndarray  # (n,): M, of the fit, from the uncertainty in the loadings
    loadings: np.ndarray  # (n, width): F. For independent cells it becomes the centred F gamma.
    variances: np.ndarray  # (n, width): of the loadings
    weighted: np.ndarray  # (n, width): T = W F, where W is the precision on the fits
    solved: np.ndarray  # (n, width): T times the taste's covariance
    precision: np.ndarray  # (n,): q, the diagonal of W
    force: np.ndarray  # (n,): alpha, the gradient of the log-likelihood in the fits
    explained: np.ndarray  # (n,): the diagonal of T Cov T', the part of q that the taste takes up
    mean: np.ndarray  # (n,): of the utilities
    reach: np.ndarray  # (2, width): gamma for the items, then ones for the covariates
    taste_gradient: np.ndarray  # (width,): F' alpha
    ridge: np.ndarray  # (width,): what the loadings' variances add to the taste's precision
    taste_covariance: np.ndarray  # (width, width)
    spare: np.ndarray  # (width,)
    batch: np.ndarray
    draws: np.ndarray  # (n, N_DRAWS): of the utilities
    chances: np.ndarray  # (most losers + 1, N_DRAWS): of one choice's losers
