import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import linalg, stats

from sklearn_compfact import theory
from sklearn_compfact.datasets import make_comparisons

RNG = np.random.default_rng(0)
U, V = RNG.normal(size=(7, 2)), RNG.normal(size=(6, 2))
CENTRED = U @ (V - V.mean(axis=0)).T
LEFT, VALUES, RIGHT = np.linalg.svd(CENTRED)
TRUTH = np.vstack([LEFT[:, :2], RIGHT[:2].T]) * np.sqrt(VALUES[:2])
MU = 13 * np.sum(TRUTH**2, axis=1).max() / np.sum(TRUTH**2)
EVERY_ROW = np.array([(u, i, j) for u in range(7) for i in range(6) for j in range(6) if i != j])


def test_constants_match_the_dense_matrix_in_any_basis():
    mixed = np.array([[2.0, 1.0], [0.0, 0.3]])
    for factors in ((U, V), (U @ mixed, V @ np.linalg.inv(mixed).T + 5)):
        assert theory.incoherence(*factors) == pytest.approx(MU)
        assert theory.condition_number(*factors) == pytest.approx(VALUES[0] / VALUES[1])
        assert_allclose(np.abs(np.vstack(theory.balanced_factors(*factors))), np.abs(TRUTH))
    u, i, j = EVERY_ROW.T
    mean_square = np.mean((CENTRED[u, i] - CENTRED[u, j]) ** 2)
    assert theory.sampling_constant(7, 6) * np.sum(CENTRED**2) == pytest.approx(mean_square)


def test_errors_match_dense_versions():
    point = TRUTH @ stats.ortho_group.rvs(2, random_state=0)
    assert theory.aligned_error(point[:7], point[7:], U, V) < 1e-13
    assert theory.utility_error(2 * U, V / 2 + 1, U, V) < 1e-14
    point = point + np.random.default_rng(1).normal(size=point.shape)
    best = np.linalg.norm(point - TRUTH @ linalg.orthogonal_procrustes(TRUTH, point)[0])
    assert theory.aligned_error(point[:7], point[7:], U, V) == pytest.approx(best)
    gap = point[:7, :1] @ point[7:, :1].T - CENTRED
    assert theory.utility_error(point[:7, :1], point[7:, :1], U, V) == pytest.approx(
        gap.var(axis=1).mean() ** 0.5
    )


@pytest.mark.parametrize(("link", "noise"), [("logistic", stats.logistic), ("probit", stats.norm)])
def test_link_constants(link, noise):
    grid = np.linspace(-3, 3, 601)
    fisher = noise.pdf(grid) ** 2 / (noise.cdf(grid) * noise.sf(grid))
    assert_allclose(theory.link_constants(3, link), [fisher.min(), fisher.max()])


def test_the_guarantee_meets_the_theorems_conditions_with_equality():
    bound = theory.guarantee(U, V, delta=0.1)
    radius = 4 / 3 * np.sqrt(MU / 13) * np.linalg.norm(TRUTH)
    xi, gamma = stats.logistic.pdf(2 * radius**2), 2 / 35
    hardness = (MU * 2 * VALUES[0] / VALUES[1] / (4 * xi)) ** 2
    assert_allclose([bound.radius, bound.tau, bound.balance], [radius, 4 * xi, xi * gamma / 4])
    assert_allclose(bound.sample_size, 1e7 * hardness * 13 * np.log(8 * 13 / 0.1))
    assert_allclose([bound.step * xi * gamma * VALUES[1], 4 * bound.rate], 2.5e-6 / hardness)


@pytest.mark.parametrize("dual", [False, True])
def test_sampling_deviation_matches_a_dense_eigenproblem(dual):
    centring = np.eye(6) - 1 / 6
    spanning = [np.outer(a, b) for a in np.eye(7) for b in RIGHT[:2]]
    spanning += [np.outer(a, b) for a in LEFT[:, :2].T for b in centring]
    basis = linalg.orth(np.reshape(spanning, (-1, 42)).T)

    def moment(rows):
        A = np.array(
            [reference.sampling_matrix(*row, 7, 6, 1 if dual else -1).ravel() for row in rows]
        )
        return (A @ basis).T @ (A @ basis) / len(rows)

    rows = EVERY_ROW[np.random.default_rng(0).integers(len(EVERY_ROW), size=150)]
    expected = np.abs(linalg.eigvalsh(moment(rows), moment(EVERY_ROW)) - 1).max()
    assert theory.sampling_deviation(rows, U, V, dual=dual) == pytest.approx(expected, rel=1e-4)
    assert theory.sampling_deviation(EVERY_ROW, U, V, dual=dual) < 1e-9
    many = make_comparisons(n_comparisons=15_000, factors=(U, V), random_state=0)[0]
    assert theory.sampling_deviation(many, U, V, dual=dual) < expected / 5


@pytest.mark.parametrize(
    "function",
    [
        theory.incoherence,
        theory.condition_number,
        theory.balanced_factors,
        theory.guarantee,
        lambda *truth: theory.aligned_error(U, V, *truth),
        lambda *truth: theory.utility_error(U, V, *truth),
        lambda *truth: theory.sampling_deviation(EVERY_ROW, *truth),
    ],
)
def test_a_bad_truth_is_refused(function):
    for truth in ((U[:, [0, 0]], V), (U, np.column_stack([V[:, 0], np.ones(6)])), (0 * U, V)):
        with pytest.raises(ValueError, match="rank-deficient"):
            function(*truth)
    with pytest.raises(ValueError, match="shapes"):
        function(U, V[:, :1])
    with pytest.raises(ValueError, match="finite"):
        function(U * np.nan, V)


def test_mismatched_shapes_are_refused():
    for error in (theory.aligned_error, theory.utility_error):
        with pytest.raises(ValueError, match="do not match"):
            error(U[1:], V, U, V)
    with pytest.raises(ValueError, match="row numbers"):
        theory.sampling_deviation([(0, 1, 6)], U, V)


def test_diagnose():
    rows = [(f"u{u}", f"i{i}", f"i{j}") for u, i, j in EVERY_ROW[::3]] + [
        ("lone", "x", "y"),
        ("no", "z", "z"),
    ]
    report = theory.diagnose(rows, 2)
    assert (report.n_rows, report.n_users, report.n_items, report.group_sizes) == (71, 8, 8, [6, 2])
    assert (report.thin_users.tolist(), report.thin_items.tolist()) == (["lone"], ["x", "y"])
    assert (report.rows_per_parameter, report.max_rank) == (71 / 26, 2)
    assert report.threshold == np.ceil((1.01 * 2 * 1.1) ** 2 / 4 * 16 * np.log10(320))
    assert "of sizes 6, 2" in str(report)
    assert "1 ('lone')" in str(report)
