"""One pass over the users: each user's update, and the sums that the shared update needs.

Users with independent and with joint cells have a kernel each, so a job compiles only what it uses.
"""

import numpy as np

from ...._engine.compiler import kernel, step
from ...._engine.linalg import scratch, vectors_for
from ...._engine.simd import LANES, Lanes, dots, load, prefetch, store, width_of, zero_vector
from ...._engine.threads import claimed
from ...._likelihoods.choice import N_DRAWS
from ...._likelihoods.pair import BATCH_SIZE, Totals
from ...._observations.layout import Choices, Layout
from . import independent, joint
from .independent import SIDES_SIZE, Independent
from .joint import Joint
from .repeats import keep_residual, learn_own_dispersion, repeats_of
from .state import AHEAD, Beliefs, Cells, Evidence, Shared, Sites, Sum
from .taste import add_evidence, row_for, update_taste


@kernel
def _working_space(n: int, width: int, most_losers: int, like: np.ndarray) -> Cells:
    """Room for `n` cells, and for the draws of choices if `most_losers` is above 0."""
    reach, n_draws = scratch(2 * width, like), N_DRAWS * min(most_losers, 1)
    reach[width:] = 1
    return Cells(
        member=np.empty(n, np.uint32),
        quirk_variance=scratch(n, like),
        member_variance=scratch(n, like),
        loadings=scratch(n * width, like),
        variances=scratch(n * width, like),
        weighted=scratch(n * width, like),
        solved=scratch(n * width, like),
        precision=scratch(n, like),
        force=scratch(n, like),
        explained=scratch(n, like),
        mean=scratch(n, like),
        reach=reach,
        taste_gradient=scratch(width, like),
        ridge=scratch(width, like),
        taste_covariance=scratch(width * width, like),
        spare=scratch(width, like),
        batch=scratch(np.int64(BATCH_SIZE), like),
        draws=scratch(n * n_draws, like),
        chances=scratch((most_losers + 1) * N_DRAWS, like),
    )


@kernel
def _of_block(evidence: Evidence, block: int) -> Evidence:
    members, hessian_basis, lag, moments, quirks, totals = evidence
    of_members = members[block], hessian_basis[block], lag[block]
    return Evidence(*of_members, moments[block], quirks[block], totals[block])


@step
def _add_totals(out: np.ndarray, people: float, totals: Totals, loss: float, gain: float) -> None:
    out[Sum.LOSS.value] += people * (totals.loss + loss)
    out[Sum.SCALE_GRADIENT.value] += people * totals.scale_gradient
    out[Sum.SCALE_HESSIAN.value] += people * totals.scale_hessian
    out[Sum.REPEAT_RESIDUAL.value] += totals.repeat_residual
    out[Sum.GAIN.value] += people * gain / 2


@step
def _gather(
    user: int, layout: Layout, shared: Shared, beliefs: Beliefs, cells: Cells, lanes: Lanes
) -> int:
    """Fetch the loadings and quirk variances of a user's cells, and return their number."""
    start, n_covariates = layout.cell_start[user], layout.delta.shape[1]
    n, last = layout.cell_start[user + 1] - start, len(layout.cell_item) - 1
    taste = load(beliefs.mean, user, lanes)
    square = taste * taste + load(beliefs.variance, user, lanes)
    for c in range(n):
        ahead = 2 * layout.cell_item[np.uint64(min(start + c + AHEAD, last))]
        prefetch(shared.members, ahead, lanes)
        prefetch(shared.members, ahead + 1, lanes)
        member = cells.member[np.uint64(c)] = layout.cell_item[np.uint64(start + c)]
        store(cells.loadings, c, load(shared.members, 2 * member, lanes))
        store(cells.variances, c, load(shared.members, 2 * member + 1, lanes))
    for part in range(vectors_for(n)):
        store(cells.member_variance, part, dots(cells.variances, LANES * part, square, 0, lanes))
        store(cells.quirk_variance, part, zero_vector(cells.mean) + shared.quirk_variance[0])
    for k in range(n_covariates):
        cells.quirk_variance[n - n_covariates + k] = shared.quirk_variance[1 + k]
    return n


@kernel
def sweep_independent(
    queue: np.ndarray,
    layout: Layout,
    choices: Choices | None,
    state: tuple[Shared, Sites, Beliefs],
    evidence: Evidence,
    lanes: Lanes,
) -> None:
    """Update the users whose cells are independent."""
    (shared, sites, beliefs), like, most = state, state[0].taste_sd, layout.widest + LANES
    most_losers = np.int64(0 if choices is None else choices.widest)
    cells = _working_space(most, width_of(lanes), most_losers, like)
    own = Independent(
        fit=scratch(most, like),
        pull=scratch(most, like),
        odds=scratch(most, like),
        gradient=scratch(most, like),
        curvature=scratch(most, like),
        sides=scratch(np.int64(SIDES_SIZE), like),
    )
    for block in claimed(queue):
        out = _of_block(evidence, block)
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            if sites.joint_start[user + 1] > sites.joint_start[user]:
                continue
            n, loss = _gather(user, layout, shared, beliefs, cells, lanes), 0.0
            learn_own_dispersion(user, beliefs)
            independent.predict_cells(user, layout, sites, beliefs, cells, own, lanes)
            totals = independent.observe_pairs(user, layout, shared, sites, beliefs, cells, own)
            if choices is not None:
                loss = independent.observe_choices(
                    user, layout, choices, shared, sites, beliefs, cells, own
                )
            loss += independent.weigh_cells(user, layout, sites, cells, own, lanes) / 2
            gain = independent.move_sites(user, layout, shared, sites, cells, own)
            loss += update_taste(user, n, shared, beliefs, cells, lanes)
            loss += add_evidence(user, n, shared, beliefs, cells, out, lanes)
            independent.keep_cells(user, layout, beliefs, cells, lanes)
            people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
            weight = people * beliefs.mean[user, 0]
            independent.add_lag(n, weight, shared.basis, cells, own, out.lag)
            _add_totals(out.totals, people, totals, loss, gain)
            keep_residual(user, shared, beliefs, totals.repeat_residual)


@kernel
def sweep_joint(
    queue: np.ndarray,
    layout: Layout,
    choices: Choices | None,
    state: tuple[Shared, Sites, Beliefs],
    evidence: Evidence,
    widest: int,
    finish: bool,
    lanes: Lanes,
) -> None:
    """Update the users whose cells are joint. To `finish` is only to write out their posteriors."""
    (shared, sites, beliefs), like, most = state, state[0].taste_sd, widest + LANES
    width, most_losers = width_of(lanes), np.int64(0 if choices is None else choices.widest)
    cells = _working_space(most, width, most_losers, like)
    room = max(most, width, most_losers) * max(most, shared.basis.shape[1])
    own = Joint(
        sd=scratch(most, like),
        of_member=scratch(most, like),
        fit_precision=scratch(most * most, like),
        covariance=scratch(most * most, like),
        site=scratch(room, like),
        response=scratch(most * width, like),
        cross=scratch(most * width, like),
        work=scratch(room, like),
        product=scratch(room, like),
    )
    for block in claimed(queue):
        out = _of_block(evidence, block)
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            if sites.joint_start[user + 1] == sites.joint_start[user]:
                continue
            n = _gather(user, layout, shared, beliefs, cells, lanes)
            totals = Totals(0.0, 0.0, 0.0, 0.0)
            loss = divergence = gain = 0.0
            # The posterior is needed under the last sites, and then under the new ones.
            for has_new_sites in range(2):
                divergence = joint.weigh_cells(user, n, sites, beliefs, cells, own, lanes) / 2
                divergence += update_taste(user, n, shared, beliefs, cells, lanes)
                if has_new_sites:
                    break
                joint.predict_cells(user, n, shared, beliefs, cells, own, lanes)
                if finish:
                    break
                learn_own_dispersion(user, beliefs)
                repeats = repeats_of(user, shared, beliefs)
                totals = joint.observe_pairs(user, n, layout, shared, repeats, sites, cells, own)
                if choices is not None:
                    loss = joint.observe_choices(
                        user, n, layout, choices, shared, repeats, cells, own
                    )
                gain = joint.move_sites(user, n, shared, sites, cells, own)
            if finish:
                joint.write_posterior(user, n, layout, shared, sites, beliefs, cells, own, lanes)
                continue
            divergence += add_evidence(user, n, shared, beliefs, cells, out, lanes)
            people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
            if shared.basis.shape[1]:
                square = beliefs.mean[user, 0] ** 2 + beliefs.variance[user, 0]
                joint.add_hessian(n, people * square, shared, cells, own, out.hessian_basis, lanes)
            _add_totals(out.totals, people, totals, loss + divergence, gain)
            keep_residual(user, shared, beliefs, totals.repeat_residual)
