import numpy as np
import pytest

from tiletune.tuner.strategies.gaussian_process import Kernel, Process

RNG = np.random.default_rng(0)
X, Y = RNG.random((12, 3)), RNG.standard_normal(12)
KERNEL = Kernel(np.array([0, 1, 1]), np.log([0.7, 2.0, 0.05]))


def covariance(kernel, a, b):
    """The textbook Matern 3/2, plus the constant."""
    weights = np.exp(kernel.log_weights)[kernel.groups]
    r = np.sqrt(((a[:, None] - b) ** 2 * weights).sum(axis=2))
    return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r) + 1


def log_likelihood(log_weights):
    kernel = KERNEL._replace(log_weights=log_weights)
    matrix = covariance(kernel, X, X) + kernel.noise * np.eye(len(X))
    return -(len(X) * np.log(Y @ np.linalg.solve(matrix, Y)) + np.linalg.slogdet(matrix)[1]) / 2


def test_the_gradient_matches_finite_differences():
    at = KERNEL.log_weights
    expected = [(log_likelihood(at + h) - log_likelihood(at - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert KERNEL.gradient(X, Y) == pytest.approx(expected, rel=1e-4)


def test_a_process_grown_point_by_point_matches_the_closed_form():
    process = Process(KERNEL, X[:5])
    process.add(X[5:])
    asked = np.linspace(0, 1, 12).reshape(4, 3)
    inverse = np.linalg.inv(covariance(KERNEL, X, X) + KERNEL.noise * np.eye(len(X)))
    across = covariance(KERNEL, asked, X)
    variance = (2 - np.diag(across @ inverse @ across.T)) * (Y @ inverse @ Y) / len(Y)

    mean, deviation = process.predict(asked, Y)
    assert mean == pytest.approx(across @ inverse @ Y)
    assert deviation == pytest.approx(np.sqrt(variance))


def test_a_pending_point_lowers_the_deviation_and_keeps_the_mean():
    process = Process(KERNEL, X)
    far = np.full((1, 3), 3.0)
    mean, deviation = process.predict(far, Y)
    process.add(far)
    mean_after, deviation_after = process.predict(far, Y)
    assert mean_after == pytest.approx(mean)
    assert deviation_after < deviation / 3


def test_fitting_finds_the_feature_that_matters():
    x = np.random.default_rng(1).random((40, 2))
    start = Kernel(np.array([0, 1]), np.log([0.3, 0.3, 0.01]))
    matters, idle, _ = np.exp(start.fitted(x, np.sin(6 * x[:, 0]), start).log_weights)
    assert matters > 10 * idle
