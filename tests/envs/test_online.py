"""Each comparator against a count made from outside the environment."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from se_envs.errors import UsageError
from se_envs.online.hindsight import best_portfolio, best_switching_loss, duality_gap

EXPERTS = ["StochasticExperts", "SwitchingExperts", "AdversarialExperts", "LeaderTrap", "ExpertTable", "MatrixGame"]


def make(name, **settings):
    return gym.make(f"SE/{name}-v0", **settings)


def play(env, policy, rounds, seed=0):
    """What was seen before each round, the actions, the rewards and what was seen after."""
    obs, rows = env.reset(seed=seed)[0], []
    env.action_space.seed(seed)
    for _ in range(rounds):
        action = policy(obs) if policy else env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        assert after in env.observation_space
        assert not terminated
        rows.append((obs, action, reward, after))
        obs = env.reset()[0] if truncated else after
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in EXPERTS] + [(EXPERTS[0], {"sleep": 0.4})])
def test_regret_follows_from_the_observations_across_episodes(name, settings):
    env = make(name, **settings)
    before, actions, rewards, after = play(env, None, 1200)
    awake, losses = before[:, 1], after[:, 0]
    weights = actions * awake
    np.testing.assert_allclose(-rewards * weights.sum(1), (weights * losses).sum(1), atol=1e-12)
    assert env.unwrapped.regret == pytest.approx(((-rewards[:, None] - losses) * awake).sum(0).max())
    assert awake.mean() == pytest.approx(1 - settings.get("sleep", 0), abs=0.02)
    env.reset(seed=1)
    assert env.unwrapped.regret == 0


def test_a_tables_gaps_are_sleepers_and_its_end_cuts_the_episode():
    env = make("ExpertTable", losses=[[1, np.nan], [np.nan, np.nan], [-4, 2]])
    assert env.reset(seed=0)[0][1].tolist() == [1, 0]
    assert [env.step(np.array([0.5, 0.5]))[1:4] for _ in range(3)] == [
        (-1, False, False),
        (0, False, False),
        (1, False, True),
    ]
    with pytest.raises(UsageError, match="last row"):
        env.step(np.array([0.5, 0.5]))


def test_the_best_expert_switches_on_time():
    *_, after = play(make("SwitchingExperts", gap=0.5, period=100), None, 500)
    best = after[:, 0].reshape(5, 100, -1).sum(1)
    assert ((best == 0).sum(1) == 1).all()
    assert np.diff(best.argmin(1)).all()


def test_adversaries_punish_a_fixed_choice():
    for name, action in ("AdversarialExperts", np.eye(10)[7]), ("AdversarialBandit", 7), ("MatrixGame", np.eye(3)[0]):
        _, _, rewards, _ = play(make(name), lambda _, action=action: action, 50)
        assert (rewards[1:] == -1).all()


@pytest.mark.parametrize("name", ["StochasticBandit", "DriftingBandit"])
def test_a_bandits_regret_is_against_the_best_arm_on_the_same_draws(name):
    totals = [list(play(make(name, n_arms=3), lambda _, arm=arm: arm, 300))[2].sum() for arm in range(3)]
    env = make(name, n_arms=3)
    assert max(totals) - list(play(env, None, 300))[2].sum() == env.unwrapped.regret > 0


def test_advice_is_measured_against_the_best_adviser():
    totals = [list(play(make("AdvisedBandit"), lambda obs, i=i: obs[i].argmax(), 300))[2].sum() for i in range(8)]
    env = make("AdvisedBandit")
    assert max(totals) - list(play(env, None, 300))[2].sum() == env.unwrapped.regret


def test_contexts_are_measured_against_the_best_policy_even_with_conflicting_labels():
    def game():
        return make("ContextualBandit", features=[[0], [0], [0], [1]], labels=["b", "a", "b", "a"])

    plans = itertools.product((0, 1), repeat=2)
    best = max(list(play(game(), lambda obs, plan=plan: plan[int(obs[0])], 200))[2].sum() for plan in plans)
    env = game()
    assert best < 0
    assert best - list(play(env, None, 200))[2].sum() == env.unwrapped.regret


def test_rebalancing_between_cash_and_a_stock_that_doubles_and_halves():
    env = make("Portfolio", relatives=[[1, 2], [1, 0.5]] * 10)
    _, _, rewards, _ = play(env, lambda _: np.array([0.0, 1.0]), 20)
    assert rewards.sum() == pytest.approx(0)
    assert env.unwrapped.regret == pytest.approx(10 * np.log(9 / 8))


@given(st.integers(0, 1000), st.sampled_from([0.001, 0.03, 1]), st.integers(1, 30), st.sampled_from([1, 10, 2000]))
def test_no_asset_would_add_to_the_best_portfolio(seed, spread, n_assets, rounds):
    relatives = np.random.default_rng(seed).lognormal(0, spread, (rounds, n_assets))
    slopes = (relatives / (relatives @ best_portfolio(relatives))[:, None]).sum(0)
    # By concavity this bounds the log wealth that is left to gain.
    assert slopes.max() - rounds < 1e-4


@given(st.integers(0, 1000), st.integers(0, 6))
def test_the_best_switching_loss_is_the_best_of_all_sequences(seed, switches):
    losses = np.random.default_rng(seed).normal(size=(5, 3))
    plans = [plan for plan in itertools.product(range(3), repeat=5) if np.count_nonzero(np.diff(plan)) <= switches]
    assert best_switching_loss(losses, switches) == pytest.approx(min(losses[range(5), plan].sum() for plan in plans))


def test_the_duality_gap_of_matching_pennies():
    assert duality_gap([[1, -1], [-1, 1]], [0.5, 0.5], [0.5, 0.5]) == 0
    assert duality_gap([[1, -1], [-1, 1]], [1, 0], [0.75, 0.25]) == 1.5


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("StochasticExperts", {"n_expert": 3}, "nearest is 'n_experts'"),
        ("StochasticBandit", {"n_arms": 10**9}, "at most"),
        ("ExpertTable", {"losses": [1, 2]}, "rows and columns"),
        ("ExpertTable", {"losses": [[1, np.inf]]}, r"got inf at \[0, 1\]"),
        ("ExpertTable", {"losses": [["a"]]}, "array of numbers"),
        ("Portfolio", {"relatives": [[1, -0.02]]}, "got -0.02"),
        ("MatrixGame", {"opponent": "best"}, "nearest is 'best-response'"),
        ("ContextualBandit", {"features": [[0], [1]], "labels": [0]}, "one for each of 2 rows"),
        ("ContextualBandit", {"features": [[0], [1]], "labels": [0, np.nan]}, "label is missing"),
        ("ContextualBandit", {"features": [[0], [np.nan]], "labels": [0, 1]}, "got nan"),
    ],
)
def test_bad_data_names_its_cause(name, settings, cause):
    with pytest.raises(UsageError, match=cause):
        make(name, **settings)
