"""The default solver as docs/model.md writes it: dense matrices, in double precision.

It imports nothing from the package. Names follow the equations, and `s2` is a quirk's variance.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.linalg import inv, slogdet
from scipy import special

# For each link: `a` and `A` of G, and the factor on a choice's margins.
LINKS = {"logistic": (np.pi / 8, 0.0375, 1.0), "probit": (1.0, 0.0, 1.702)}
# Each hyperprior's number of observations, and their size.
SCORE, TREND, QUIRK, SLOPE = (1, 0.3), (1, 0.1), (4, 0.2), (4, 0.05)


@dataclass
class World:
    """What all users share."""

    F: np.ndarray
    S: np.ndarray
    taste_prior: np.ndarray
    s2: np.ndarray  # for each member
    n_items: int
    link: str
    phi: float
    r: float
    noise: np.ndarray  # a row of standard normal draws for each of a user's cells


class Evidence(NamedTuple):
    """The first six have a row for each member."""

    lag: np.ndarray
    gradient: np.ndarray
    precision: np.ndarray
    score: np.ndarray
    information: np.ndarray
    H: np.ndarray
    offset: np.ndarray  # E[z - z0]
    offset_square: np.ndarray  # E[z - z0]^2
    moment: np.ndarray  # E[(z - z0)(z - z0)']
    objective: float


def G(d, v, link):
    a, A, _ = LINKS[link]
    kappa2 = 1 / (1 + a * v)
    x = np.sqrt(kappa2) * d
    return x * np.sqrt(1 + A * (1 - kappa2) * x**2 / (1 + A * kappa2 * x**2))


def log_link(x, link):
    """log g, and its two derivatives."""
    if link == "logistic":
        return special.log_expit(x), special.expit(-x), -special.expit(x) * special.expit(-x)
    ratio = np.exp(-(x**2) / 2 - special.log_ndtr(x)) / np.sqrt(2 * np.pi)
    return special.log_ndtr(x), ratio, -ratio * (ratio + x)


def votes(w, phi, r):
    """n(w)."""
    w = np.maximum(w / phi, np.minimum(w, 1))
    return np.where(w > 1, w / (1 + (w - 1) * r), w)


def pair_sites(d, v, m, user, world):
    """From the cavities: alpha, tau, nu, how often each site counts, and the rows' loss."""
    mass = user.mass[: user.n_pairs]
    link, w, step = world.link, mass.sum(axis=1), 1e-4
    below, margin, above = (G(d + k * step, v + m, link) for k in (-1, 0, 1))
    rise, bend = (above - below) / (2 * step), (above - 2 * margin + below) / step**2
    wins, losses = mass.T / np.maximum(w, 1)
    won, lost = log_link(margin, link), log_link(-margin, link)
    value, slope, curvature = (-wins * won[k] - (-1) ** k * losses * lost[k] for k in range(3))
    gauss_newton = rise**2 * np.maximum(curvature, np.abs(slope) * (1 - 1 / w) / 16)
    c = np.sqrt((1 + LINKS[link][0] * (v + m)) / (1 + LINKS[link][0] * v))
    alpha, beta = -c * rise * slope, c * np.maximum(gauss_newton + bend * slope, gauss_newton / 4)
    left, n = np.maximum(1 - beta * v, 0.01), np.maximum(votes(w, user.phi, world.r), 1)
    user.residuals = (slope / (1 if link == "logistic" else 1.6)) ** 2
    tau = beta / left
    loss = n @ (c * value - ((alpha**2 - beta) * v - np.log(left) + beta * m) / 2)
    return alpha, tau, alpha + tau * (d + v * alpha), n, loss


class User:
    """One user's rows and beliefs.

    `members` are the cells' codes, `pairs` each row's two cells, and `choices` a list of
    (rows, shares). The rows that are in no choice come first.
    """

    def __init__(self, members, pairs, delta, mass, choices, z0, weight):
        self.members, self.pairs, self.mass, self.choices = members, pairs, mass, choices
        n, self.n_pairs = len(members), len(pairs) - sum(len(rows) for rows, _ in choices)
        self.is_item = np.arange(n) < n - delta.shape[1]
        self.a = np.eye(n)[pairs[:, 0]] - np.eye(n)[pairs[:, 1]]
        self.a[:, ~self.is_item] = delta
        self.z0, self.z, self.Sigma, self.weight = z0, z0, np.zeros((len(z0), len(z0))), weight
        self.tau, self.nu, self.last_alpha = np.zeros((3, self.n_pairs))
        self.Lambda, self.eta, self.kept = np.zeros((n, n)), np.zeros(n), None
        self.h, self.pull, self.fit, self.fit_variance = np.zeros((4, n))

    @property
    def square(self):
        """E[z^2]."""
        return self.z**2 + np.diag(self.Sigma)

    def look_up(self, world):
        self.F, self.S, self.s2 = (part[self.members] for part in (world.F, world.S, world.s2))
        self.M = self.S @ self.square

    def weigh_repeats(self, world, damping):
        """The dispersion, from the residuals of the sweeps so far."""
        w = self.mass[: self.n_pairs].sum(axis=1)
        y, others = self.mass[: self.n_pairs, 0] / w, (1 - 1 / w).clip(0)
        if self.kept is None:
            self.kept = (y - 0.5) ** 2
        else:
            self.kept += self.damping * (self.residuals - self.kept)
        within, total = (w - 1).clip(0, 1) @ (y * (1 - y)), others @ (y * (1 - y) + self.kept)
        agreement = max(1 - (within + 0.5) / max(total, 0.5), 0)
        own = 1 + agreement * others @ others / (others @ (1 / w) + 1e-30)
        self.phi, self.damping = max(world.phi, own if world.r else 1), damping

    def chances(self, draws, world):
        """For each choice: its rows, their scaled coefficients, P for each draw, n(w), and loss."""
        for rows, shares in self.choices:
            a, n = (
                LINKS[world.link][2] * self.a[rows],
                votes(self.mass[rows[0], 0], self.phi, world.r),
            )
            odds = shares[:, None] * np.exp(-np.maximum(a @ draws, -30))
            total = 1 + odds.sum(axis=0)
            yield rows, a, odds / total, n, n * np.log(total).mean()

    def update_taste(self, precision, gradient, world):
        """Return Delta. A prior variance may be zero, so P itself is never formed."""
        B, prior, before = self.q @ self.S, np.diag(world.taste_prior), self.z
        precision = precision + np.diag(B)
        self.Sigma = inv(np.eye(len(B)) + prior @ precision) @ prior
        self.z = self.z0 + self.Sigma @ (gradient - B * before + precision @ (before - self.z0))
        return self.z - before

    def evidence(self, world, loss, log_determinant, T, gamma, H, lag=0):
        """`gamma` multiplies T where it is a derivative."""
        q, offset, free = self.q, self.z - self.z0, world.taste_prior > 0
        score = self.alpha**2 + np.diag(T @ self.Sigma @ T.T) + q**2 * self.M - q
        moment = np.outer(offset, offset) + self.Sigma
        of_taste = (np.diag(moment)[free] / world.taste_prior[free] - 1).sum()
        of_taste += np.log(world.taste_prior[free]).sum() - slogdet(self.Sigma[free][:, free])[1]
        of_quirks = log_determinant + self.s2 @ score + q @ self.M
        place = np.eye(len(world.F))[:, self.members]
        parts = (
            place @ (lag * np.ones(len(q))) * self.z[0],
            place @ (np.outer(self.alpha, self.z) - T @ self.Sigma * gamma),
            place @ np.outer(q, self.square),
            place @ score,
            place @ q**2,
            place @ H @ place.T * self.square[0],
            offset,
            offset**2,
            moment,
            loss + (of_taste + of_quirks) / 2,
        )
        return Evidence(*(self.weight * part for part in parts))


class JointUser(User):
    def solve(self, world):
        """The taste and the utilities under the present site."""
        F, D = self.F, np.diag(self.s2)
        C = inv(self.Lambda + inv(D))
        self.W = inv(D) - inv(D) @ C @ inv(D)
        self.q, self.T = np.diag(self.W), self.W @ F
        alpha = inv(D) @ C @ self.eta - self.T @ self.z
        self.alpha = alpha - self.T @ self.update_taste(F.T @ self.T, F.T @ alpha, world)
        self.R, self.quirk = F - D @ self.T, D @ self.alpha
        self.mean, self.covariance = F @ self.z + self.quirk, C + self.R @ self.Sigma @ self.R.T

    def sweep(self, world, damping):
        self.look_up(world)
        self.weigh_repeats(world, damping)
        self.solve(world)
        a, of_members = self.a[: self.n_pairs], (1 - self.s2 * self.q) ** 2 * self.M
        mean, u = a @ self.mean, np.diag(a @ self.covariance @ a.T)
        left = np.maximum(1 - self.tau * u, 0.01)
        v, m = u / left, a**2 @ (of_members * self.is_item) / left
        d = mean - v * (self.nu - self.tau * mean)
        _, tau, nu, n, loss = pair_sites(d, v, m, self, world)
        Lambda, eta = a.T * (n * tau) @ a, a.T @ (n * nu)

        root = np.linalg.cholesky(self.covariance + np.diag(of_members))
        draws = self.mean[:, None] + root @ world.noise[: len(root)]
        for _, a, P, n, lost in self.chances(draws, world):
            bend = n * a.T @ (np.diag(P.mean(axis=1)) - P @ P.T / P.shape[1]) @ a
            Lambda, eta = Lambda + bend, eta + n * a.T @ P.mean(axis=1) + bend @ self.mean
            loss += lost

        for old, new in (self.tau, tau), (self.nu, nu), (self.Lambda, Lambda), (self.eta, eta):
            old += damping * (new - old)
        self.solve(world)
        log_determinant = slogdet(np.eye(len(eta)) + self.s2 * self.Lambda)[1]
        H = self.W - self.T @ self.Sigma @ self.T.T
        return self.evidence(world, loss, log_determinant, self.T, 1, H)

    def margin(self, a, world):
        """The mean and variance of `a` times the utilities of all members."""
        seen, unseen = a[self.members], a.copy()
        unseen[self.members] = 0
        loadings, cross = unseen @ world.F, self.R @ self.Sigma
        free = np.ones(len(a))
        free[self.members] = 1 - self.s2 * self.q
        variance = seen @ self.covariance @ seen + 2 * seen @ cross @ loadings
        variance += loadings @ self.Sigma @ loadings + unseen**2 @ world.s2
        variance += (a * free) ** 2 @ world.S @ self.square
        return seen @ self.mean + loadings @ self.z, variance


class IndependentUser(User):
    def balanced(self, force, precision):
        """Less the multiple of `precision` that makes it add up to 0 over the items."""
        precision = precision * self.is_item
        return force - precision * force[self.is_item].sum() / (precision.sum() + 1e-30)

    def observe_pairs(self, mean, free, world):
        """Return g, h, the loss, and the rows' precision matrix."""
        a, cells = self.a[: self.n_pairs], self.pairs[: self.n_pairs]
        s2, tau, delta = world.s2[0], self.tau[:, None], a * ~self.is_item
        message = tau / (1 + tau * s2 * free[cells[:, ::-1]])
        freed = (cells != cells[:, ::-1]) / (1 + s2 * np.maximum(self.h[cells] - message, 0))
        parts = freed * (s2 + freed * self.fit_variance[cells])
        v = parts.sum(axis=1) + delta**2 @ (free * (self.s2 + free * self.fit_variance))
        d, m = a @ mean - v * self.last_alpha, (freed**2 * self.M[cells]).sum(axis=1)
        self.last_alpha, self.tau, _, n, loss = pair_sites(d, v, m, self, world)
        message = (n * self.tau)[:, None] / (1 + self.tau[:, None] * parts[:, ::-1])
        h = np.bincount(cells.ravel(), message.ravel(), len(mean)) + message.min(1) @ delta**2
        return a.T @ (n * self.last_alpha), h, loss, a.T * (n * self.tau) @ a

    def observe_choices(self, mean, free, world):
        """Return the same, and each row's chance."""
        sd = np.sqrt(free * (self.s2 + free * (self.fit_variance + self.M)))
        draws = mean[:, None] + sd[:, None] * world.noise[: len(mean)]
        g, h, loss, Lambda, chances = 0, 0, 0, 0, []
        for rows, a, P, n, lost in self.chances(draws, world):
            chance = P.mean(axis=1)
            at_mean = n * a.T @ (np.diag(chance) - np.outer(chance, chance)) @ a
            expected = n * a.T @ (np.diag(chance) - P @ P.T / P.shape[1]) @ a
            in_one_row = self.is_item & ((self.a[rows] != 0).sum(axis=0) == 1)
            g, h = g + n * a.T @ chance, h + np.diag(np.where(in_one_row, expected, at_mean))
            loss, Lambda, chances = loss + lost, Lambda + at_mean, [*chances, *chance]
        return g, h, loss, Lambda, chances

    def sweep(self, world, damping):
        self.look_up(world)
        self.weigh_repeats(world, damping)
        s2, items, fit = self.s2, self.is_item, self.F @ self.z
        free = 1 / (1 + s2 * self.h)
        give = (1 - free) * free * self.h
        pull = self.balanced(self.pull - give * (fit - self.fit), give)
        of_pairs = self.observe_pairs(fit + s2 * pull, free, world)
        *of_choices, chances = self.observe_choices(fit + s2 * pull, free, world)
        g, h, loss, Lambda = (one + other for one, other in zip(of_pairs, of_choices, strict=True))

        h = np.maximum(h + 1e-12, (h + self.h) / 2 * (s2 > 0))
        free = 1 / (1 + s2 * h)
        q = self.q = free * h
        alpha = self.balanced(free * (g + s2 * h * pull), q)
        damping *= 2 / (1 + max((~items).sum(), 1))
        self.h, self.fit, self.pull = h, fit, pull + damping * (alpha - pull)

        F = self.F - np.outer(items, np.average(self.F, axis=0, weights=q * items))
        gaps = F[self.pairs[:, 0]] - F[self.pairs[:, 1]]
        gap = np.average(gaps**2, axis=0, weights=np.append(self.tau, chances))
        spread = np.average(2 * F**2 + 1e-4 * self.F**2, axis=0, weights=q * items)
        lam, f = gap / spread, q[items].sum() / h[items].sum()
        gamma = np.where(items[:, None], np.sqrt(lam / (f + (1 - f) * lam)), 1)
        T, own = q[:, None] * F * gamma, f * (g - pull) * items
        gradient = pull @ F + (alpha - pull - own) @ (F * gamma) + own @ (F * gamma**2) / lam
        self.alpha = alpha - T * gamma @ self.update_taste((F * gamma).T @ T, gradient, world)
        self.quirk, self.fit_variance = s2 * self.alpha, np.diag(T @ self.Sigma @ T.T) / q**2

        kept = np.where(items, 1, np.sqrt(free))
        H = kept * Lambda * kept[:, None]
        return self.evidence(world, loss, -np.log(free).sum(), T, gamma, H, g - self.alpha)

    def margin(self, a, world):
        """The mean and variance of `a` times the utilities of all members."""
        odds = self.s2 * self.h
        faded = np.where(self.is_item, np.clip(2 * (odds - 0.01), 0, odds), odds)
        free, quirk, fit_variance = np.ones(len(a)), np.zeros(len(a)), np.zeros(len(a))
        free[self.members] = 1 / (1 + faded)
        quirk[self.members] = self.quirk * (1 - free[self.members]) * (1 + odds) / (odds + 1e-300)
        fit_variance[self.members] = self.fit_variance * (faded > 0)
        is_item = np.arange(len(a)) < world.n_items
        of_taste = ((a * np.where(is_item, 1, free)) @ world.F) ** 2 @ np.diag(self.Sigma)
        share = free[is_item & (a != 0)].max()
        variance = a**2 @ (free * world.s2 + free**2 * (world.S @ self.square))
        variance += share * of_taste + (1 - share) * (a * free) ** 2 @ fit_variance
        return a @ (world.F @ self.z + quirk), variance


def sweep(users, world, damping):
    each = [user.sweep(world, damping) for user in users]
    return Evidence(*(sum(parts) for parts in zip(*each, strict=True)))


def mackay(squares, determined, hyperprior):
    return (squares + hyperprior[0] * hyperprior[1]) / (determined + hyperprior[0])


def fisher_scoring(variance, score, information, hyperprior):
    count, size = hyperprior
    step = variance * score + count * (size / variance - 1)
    step /= variance**2 * information + count * (size / variance + 1)
    return variance * np.exp(np.clip(step, -0.5, 0.5))


def component_hyperprior(world):
    added = (len(world.F) - world.n_items) ** 2 / len(world.F)
    return 1 + added, (0.01 + 0.2 * added) / (1 + added)


def score_step(world, evidence, X, trend, p, t):
    """The scores after one Newton step, and what is then believed of them.

    `X` ends with the covariates, and `trend` is each direction's share of `t`.
    """
    is_item, b = np.arange(len(X)) < world.n_items, world.F[:, 0]
    own = np.where(is_item, p, 100)
    K = np.diag(own) + t * (X * trend) @ X.T
    A, S = evidence.H + inv(K), 1 / (evidence.precision[:, 0] + 1 / own)
    covariance = inv(X.T @ A @ X)
    rest = np.eye(len(X)) - X @ covariance @ X.T @ A
    gradient = evidence.gradient[:, 0] + (X * (trend > 0)) @ X.T @ evidence.lag
    new = b + (X @ covariance @ X.T + rest * S @ rest.T) @ (gradient - inv(K) @ b)
    new[is_item] -= new[is_item].mean()
    outside = (1 - 1 / world.n_items - (X**2).sum(axis=1)) * is_item
    return SimpleNamespace(b=new, S=S, K=K, covariance=covariance, outside=outside, own=own)


def shared_update(world, evidence, n_people, X, trend, p, t):
    """The plain steps. `p` holds the scores' prior variance, and then the components'."""
    items, V = np.arange(len(X)) < world.n_items, world.F[:, 1:]
    gradient, precision, p, p_V = evidence.gradient[:, 1:], evidence.precision[:, 1:], p[0], p[1:]
    for _ in range(2):
        S = 1 / (precision + 1 / p_V)
        squares = ((S * (gradient + precision * V)) ** 2).sum(axis=0)
        p_V = mackay(squares, (1 - S / p_V).sum(axis=0), component_hyperprior(world))
    S = 1 / (precision + 1 / p_V)
    V = S * (gradient + precision * V)
    V[items] -= V[items].mean(axis=0)

    for _ in range(2):
        new = score_step(world, evidence, X, trend, p, t)
        force, prior = inv(new.K) @ new.b * items, np.diag(X.T @ new.K @ X)
        determined = (1 - np.diag(new.covariance) / prior) * X[items].any(axis=0)
        of_p = p * (determined / prior).sum() + new.outside @ (1 - new.S / p)
        p = mackay(p**2 * force @ force, of_p, SCORE)
        if t:
            t = mackay(t**2 * trend @ (force @ X) ** 2, t * trend @ (determined / prior), TREND)
    new = score_step(world, evidence, X, trend, p, t)

    groups = np.maximum(np.arange(len(X)) - world.n_items + 1, 0)
    s2 = np.append(world.s2[0], world.s2[~items])
    sums = np.bincount(groups, evidence.score), np.bincount(groups, evidence.information)
    rho = world.taste_prior[0]
    second = evidence.moment[0, 0] / rho
    determined = n_people - (second - evidence.offset_square[0] / rho)
    of_slope = (second - n_people) / rho, determined**2 / n_people / rho**2
    return SimpleNamespace(
        F=np.column_stack([new.b.clip(world.F[:, 0] - 4, world.F[:, 0] + 4), V]),
        S=np.column_stack([np.sqrt(new.S * world.S[:, 0]), S]),
        p=np.append(p, p_V),
        t=t,
        s2=fisher_scoring(s2, *sums, QUIRK),
        rho=fisher_scoring(rho, *of_slope, SLOPE),
        covariance=new.covariance,
    )


def shared_objective(world, evidence, X, trend, p, t):
    """The members' KL divergence, and the hyperpriors' part."""
    V, ratio, b = world.F[:, 1:], world.S[:, 1:] / p[1:], world.F[:, 0]
    twice = (V**2 / p[1:] + ratio - np.log(ratio) - 1).sum()
    new = score_step(world, evidence, X, trend, p[0], t)
    along, apart = inv(X.T @ new.K @ X) @ new.covariance, new.S / new.own
    twice += b @ inv(new.K) @ b + np.trace(along) - len(along) - slogdet(along)[1]
    twice += new.outside @ (apart - np.log(apart) - 1)
    for variances, (count, size) in (
        (p[:1], SCORE),
        ([t] if t else [], TREND),
        (p[1:], component_hyperprior(world)),
        ([world.s2[0], *world.s2[world.n_items :]], QUIRK),
        (world.taste_prior[:1], SLOPE),
    ):
        twice += count * sum(np.log(v / size) + size / v - 1 for v in variances)
    return twice / 2
