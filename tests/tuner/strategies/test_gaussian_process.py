import numpy as np
import pytest

from tiletune.tuner.strategies.gaussian_process import Inputs, Kernel, Process

RNG = np.random.default_rng(0)
Y = RNG.standard_normal(12)
SEEN = Inputs(RNG.random((12, 3)), RNG.integers(3, size=12), RNG.integers(3, size=12) * 1.0)
PLACES = np.array([0.0, 1.0, 3.0])
GAPS = np.dstack([np.abs(PLACES[:, None] - PLACES), 1 - np.eye(3)])
KERNEL = Kernel(np.array([0, 1, 1]), GAPS, np.log([0.7, 2.0, 0.2, 0.1, 0.8, 0.05]))


def covariance(kernel, a, b):
    """The textbook Matern 5/2, times the runs' correlation and the amplitudes, plus a mean."""
    first, second, per_place, per_run, amplitude, _ = np.exp(kernel.log_weights)
    r = np.sqrt(((a.x[:, None] - b.x) ** 2 * [first, second, second]).sum(axis=2))
    matern = (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
    same = a.runs[:, None] == b.runs
    runs = np.exp(-per_place * np.abs(PLACES[a.runs, None] - PLACES[b.runs]) - per_run * ~same)
    return matern * runs * amplitude ** (a.irregularity[:, None] + b.irregularity) + 0.3 * same


def log_likelihood(log_weights):
    kernel = KERNEL._replace(log_weights=log_weights)
    matrix = covariance(kernel, SEEN, SEEN) + kernel.noise * np.eye(len(Y))
    return -(len(Y) * np.log(Y @ np.linalg.solve(matrix, Y)) + np.linalg.slogdet(matrix)[1]) / 2


def part(which):
    return Inputs(*(column[which] for column in SEEN))


def regular(x):
    return Inputs(x, np.zeros(len(x), int), np.zeros(len(x)))


def test_the_gradient_matches_finite_differences():
    at = KERNEL.log_weights
    expected = [(log_likelihood(at + h) - log_likelihood(at - h)) / 2e-5 for h in 1e-5 * np.eye(6)]
    assert KERNEL.gradient(SEEN, Y) == pytest.approx(expected, rel=1e-4)


def test_a_process_grown_in_pieces_matches_the_closed_form():
    process = Process(KERNEL, part(slice(5)))
    process.add(part(slice(5, 6)))
    process.add(part(slice(6, None)))
    asked = regular(np.linspace(0, 1, 12).reshape(4, 3))._replace(irregularity=np.arange(4.0))
    inverse = np.linalg.inv(covariance(KERNEL, SEEN, SEEN) + KERNEL.noise * np.eye(len(Y)))
    across = covariance(KERNEL, asked, SEEN)
    variance = np.diag(covariance(KERNEL, asked, asked) - across @ inverse @ across.T)

    mean, deviation = process.predict(asked, Y)
    assert mean == pytest.approx(across @ inverse @ Y)
    assert deviation == pytest.approx(np.sqrt(variance))


def test_a_pending_point_lowers_the_deviation_and_keeps_the_mean():
    process = Process(KERNEL, SEEN)
    far = regular(np.full((1, 3), 3.0))
    mean, deviation = process.predict(far, Y)
    process.add(far)
    mean_after, deviation_after = process.predict(far, Y)
    assert mean_after == pytest.approx(mean)
    assert deviation_after < deviation / 3


def test_fitting_finds_the_feature_that_matters():
    x = np.random.default_rng(1).random((40, 2))
    start = Kernel(np.array([0, 1]), np.zeros((1, 1, 0)), np.log([0.3, 0.3, 1, 0.01]))
    fitted = start.fitted(regular(x), np.sin(6 * x[:, 0]), start.log_weights, np.full(4, 0.8))
    matters, idle, *_ = np.exp(fitted.log_weights)
    assert matters > 10 * idle
