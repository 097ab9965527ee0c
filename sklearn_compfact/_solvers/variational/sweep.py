"""One pass over the users: each user's update, and the sums that the shared update needs."""

import numpy as np

from ..._data.grouping import ChoiceRows, Layout
from ..._engine.compiler import kernel, step
from ..._engine.dense import scratch, vectors_for
from ..._engine.rows import LANES, Lanes, dots, load, prefetch, store, width_of, zero_vector
from ..._engine.threads import claimed
from ..._likelihoods.choice import N_DRAWS
from ..._likelihoods.pair import BATCH_SIZE, Totals
from . import independent, joint
from .independent import SIDES_SIZE, Independent
from .joint import Joint
from .state import AHEAD, Beliefs, Cells, Evidence, Shared, Sites, Sum
from .taste import add_evidence, row_for, update_taste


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


@step
def _update_user(
    user: int,
    layout: Layout,
    choices: ChoiceRows | None,
    state: tuple[Shared, Sites, Beliefs],
    space: tuple[Cells, Independent, Joint],
    out: Evidence,
    finish: bool,
    lanes: Lanes,
) -> None:
    """Beliefs under the last sites, then new sites, then the beliefs and evidence under those."""
    (shared, sites, beliefs), (cells, apart, together) = state, space
    is_joint = sites.joint_start[user + 1] > sites.joint_start[user]
    if finish and not is_joint:
        return
    n, totals = _gather(user, layout, shared, beliefs, cells, lanes), Totals(0.0, 0.0, 0.0, 0.0)
    loss = divergence = change = 0.0
    if not is_joint:
        independent.predict_cells(user, layout, sites, beliefs, cells, apart, lanes)
        totals = independent.observe_pairs(user, layout, shared, sites, beliefs, cells, apart)
        if choices is not None:
            loss = independent.observe_choices(
                user, layout, choices, shared, sites, beliefs, cells, apart
            )
    for is_last in range(not is_joint, 2):  # A loop, so that its steps are compiled once.
        if is_joint:
            divergence = joint.weigh_cells(user, n, sites, beliefs, cells, together, lanes) / 2
        else:
            divergence = independent.weigh_cells(user, layout, sites, cells, apart, lanes) / 2
            change = independent.move_sites(user, layout, shared, sites, cells, apart)
        divergence += update_taste(user, n, shared, beliefs, cells, lanes)
        if is_last:
            break
        joint.predict_cells(user, n, shared, beliefs, cells, together, lanes)
        if finish:
            joint.keep_cells(user, n, layout, shared, sites, beliefs, cells, together, lanes)
            return
        totals = joint.observe_pairs(user, n, layout, shared, sites, cells, together)
        if choices is not None:
            loss = joint.observe_choices(user, n, layout, choices, shared, cells, together)
        change = joint.move_sites(user, n, shared, sites, cells, together)

    divergence += add_evidence(user, n, shared, beliefs, cells, out, lanes)
    people = beliefs.person_weight[row_for(beliefs.person_weight, user)]
    if not is_joint:
        independent.keep_cells(user, layout, beliefs, cells, lanes)
    elif shared.basis.shape[1]:
        square = beliefs.mean[user, 0] ** 2 + beliefs.variance[user, 0]
        joint.add_hessian(n, people * square, shared, cells, together, out.hessian_basis, lanes)
    out.totals[Sum.LOSS.value] += people * (totals.loss + loss + divergence)
    out.totals[Sum.SCALE_GRADIENT.value] += people * totals.scale_gradient
    out.totals[Sum.SCALE_HESSIAN.value] += people * totals.scale_hessian
    out.totals[Sum.REPEAT_RESIDUAL.value] += totals.repeat_residual
    out.totals[Sum.GAIN.value] += people * change / 2


@kernel
def sweep(
    queue: np.ndarray,
    layout: Layout,
    choices: ChoiceRows | None,
    state: tuple[Shared, Sites, Beliefs],
    widest_joint: int,
    evidence: Evidence,
    finish: bool,
    lanes: Lanes,
) -> None:
    """Update every user. To `finish` is only to write out the covariances of joint cells."""
    like, width = state[0].taste_sd, width_of(lanes)
    n, most_losers, n_drawn = layout.widest + LANES, 0, 0
    if choices is not None:
        most_losers, n_drawn = choices.widest, n
    cells = Cells(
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
        reach=scratch(2 * width, like),
        taste_gradient=scratch(width, like),
        ridge=scratch(width, like),
        taste_covariance=scratch(width * width, like),
        spare=scratch(width, like),
        batch=scratch(np.int64(BATCH_SIZE), like),
        draws=scratch(n_drawn * N_DRAWS, like),
        chances=scratch((most_losers + 1) * N_DRAWS, like),
    )
    store(cells.reach, 1, load(cells.reach, 1, lanes) + 1)
    apart = Independent(
        fit=scratch(n, like),
        pull=scratch(n, like),
        odds=scratch(n, like),
        gradient=scratch(n, like),
        curvature=scratch(n, like),
        sides=scratch(np.int64(SIDES_SIZE), like),
    )
    n = widest_joint + LANES
    room = max(n, width, most_losers) * max(n, state[0].basis.shape[1])
    together = Joint(
        sd=scratch(n, like),
        of_member=scratch(n, like),
        fit_precision=scratch(n * n, like),
        covariance=scratch(n * n, like),
        site=scratch(room, like),
        response=scratch(n * width, like),
        cross=scratch(n * width, like),
        work=scratch(room, like),
        product=scratch(room, like),
    )
    for block in claimed(queue):
        out = Evidence(
            evidence.members[block],
            evidence.hessian_basis[block],
            evidence.moments[block],
            evidence.quirks[block],
            evidence.totals[block],
        )
        for user in range(layout.blocks[block, 0], layout.blocks[block, 1]):
            _update_user(user, layout, choices, state, (cells, apart, together), out, finish, lanes)
