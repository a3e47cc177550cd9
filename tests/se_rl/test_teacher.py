import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, rel_entr, softmax

import se_rl as se

seeds = st.integers(0, 10_000)
HALF = np.log([0.5, 0.5])


@pytest.mark.parametrize("divergence", ["cross-entropy", "kl"])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 2), (3, 0)])
def test_it_minimises_the_standard_equation(alpha, beta, divergence):
    rng = np.random.default_rng(0)
    log_p, f = log_softmax(rng.normal(size=4)), rng.normal(size=4)

    def objective(logits):
        q = softmax(logits)
        entropy = -q @ log_softmax(logits)
        return -alpha * entropy + beta * (-q @ log_p - entropy * (divergence == "kl")) - q @ f

    expected = softmax(minimize(objective, np.zeros(4), tol=1e-10).x)
    np.testing.assert_allclose(se.teacher(log_p, f, alpha, beta, divergence=divergence), expected, atol=1e-5)


@given(seeds, st.floats(0.01, 100), st.floats(0, 100), st.sampled_from([-1, 0, 1, (0, 2), (2, 1), None]))
def test_it_is_a_softmax_over_any_axes(seed, alpha, beta, axis):
    rng = np.random.default_rng(seed)
    log_p, f, log_b = rng.normal(size=(2, 3, 4)), rng.normal(size=(3, 1)), rng.normal(size=4)
    expected = softmax((beta * log_p + f) / alpha - log_b, axis=axis)
    np.testing.assert_allclose(se.teacher(log_p, f, alpha, beta, axis=axis, log_b=log_b), expected, atol=1e-10)


def test_bayes_rule_is_a_teacher():
    np.testing.assert_allclose(se.teacher(np.log([0.01, 0.99]), np.log([0.9, 0.1])), [1 / 12, 11 / 12])


@pytest.mark.parametrize(
    ("log_p", "f", "alpha", "beta", "expected"),
    [
        (HALF, [-np.inf, 0], 1, 1, [0, 1]),
        ([-np.inf, 0], [0, 0], 1, 0, [0.5, 0.5]),
        ([-np.inf, 0], [0, 0], 1, 1e-9, [0, 1]),
        (HALF, [1e300, -1e300], 1e-300, 1, [1, 0]),
        (HALF, [1e4, 1e4], 1, 1, [0.5, 0.5]),
        (0, [2, 1, 2], 0, 1, [0.5, 0, 0.5]),
        (0, [1, 2, 2], -1, 1, [0, 1, 0]),
        (np.log([0.9, 0.1]), [0, 1], 0, 1, [1, 0]),
    ],
)
def test_edges(log_p, f, alpha, beta, expected):
    assert se.teacher(log_p, f, alpha, beta).tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        ((HALF, [np.nan, 0]), {}, "f holds NaN"),
        ((HALF, [np.inf, 0]), {}, "f holds NaN"),
        (([np.nan, 0], [0, 0]), {}, "log_p holds NaN"),
        ((HALF, [-np.inf, -np.inf]), {}, "nothing to choose"),
        ((HALF, [0, 0, 0]), {}, "broadcast"),
        (([], []), {}, "at least one"),
        ((HALF, 0), {"log_b": -np.inf}, "log_b must be finite"),
        ((HALF, 0), {"beta": -1}, "beta must be"),
        ((HALF, 0), {"alpha": np.nan}, "alpha must be"),
        ((HALF, 0), {"divergence": "KLD"}, "nearest is 'kl'"),
    ],
)
def test_bad_input_names_its_cause(arguments, keywords, cause):
    with pytest.raises(se.UsageError, match=cause):
        se.teacher(*arguments, **keywords)


@given(seeds, st.floats(1e-4, 1), st.sampled_from([1e-8, 1, 1e8]))
def test_a_kl_budget_is_spent_exactly_in_any_units(seed, nats, scale):
    f = scale * np.random.default_rng(seed).standard_t(3, size=200)
    q = softmax(f / se.KLBudget(nats).solve(se.Score(f)))
    assert rel_entr(q, 1 / 200).sum() == pytest.approx(nats, rel=2e-3)


def test_a_kl_budget_that_cannot_be_spent_gives_a_usable_rho():
    for f in np.zeros(4), np.array([0.0, 1.0]), np.array([-np.inf, 1.0]):
        assert 0 < se.KLBudget(5).solve(se.Score(f)) < np.inf
