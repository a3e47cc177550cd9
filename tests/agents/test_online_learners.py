"""Beside these, `se-rl verify` holds each learner to a textbook version and to its bound."""

import copy
import functools
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import softmax
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import se_rl as se
from se_agents import (
    Exp3,
    Exp3IX,
    Exp4,
    ExponentiatedGradient,
    FixedShare,
    MultiplicativeWeights,
    OptimisticHedge,
    self_play,
)
from se_envs.online.hindsight import best_switching_loss
from se_rl.state import snapshot
from se_runs.verify.online import TASKS

HEDGES = [MultiplicativeWeights, FixedShare, OptimisticHedge]
each_learner = pytest.mark.parametrize(
    ("make", "env_id"), [(make, f"SE/{names[0]}-v0") for make, names in TASKS.items()]
)
seeds = st.integers(0, 10_000)


def random_losses(seed, rounds=60, size=4, asleep=0.0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((rounds, size)) < asleep, np.nan, rng.uniform(0.01, 1, (rounds, size)))


def assert_same(first, second):
    np.testing.assert_equal(snapshot(first.state()), snapshot(second.state()))
    np.testing.assert_array_equal(first.weights, second.weights)


@each_learner
def test_learning_in_two_calls_is_learning_in_one_and_asking_changes_nothing(make, env_id):
    first = make(env_id, seed=0).learn(700)
    first.predict(gym.make(env_id).reset(seed=1)[0], deterministic=True)
    assert_same(first.learn(700), make(env=env_id, seed=0).learn(1400))


@each_learner
def test_checkpoints_and_copies_hold_everything(make, env_id, tmp_path):
    learner = make(env_id, seed=0).learn(50)
    learner.set_awake(np.arange(learner.n_experts) > 0)
    learner.save(tmp_path / "a.se")
    loaded = se.load(tmp_path / "a.se")
    assert type(loaded) is make
    for other in loaded, copy.deepcopy(learner), pickle.loads(pickle.dumps(learner)):
        assert_same(other, learner)
    with pytest.raises(se.UsageError, match="no environment"):
        loaded.learn(1)
    with pytest.raises(se.UsageError, match="not its rho"):
        se.load(tmp_path / "a.se", rho=1)
    assert se.load(tmp_path / "a.se", env_id).learn(5).num_timesteps == 55


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(FixedShare, 4, 0.3, 0.2, prior=[1, 2, 3, 4]),
        functools.partial(OptimisticHedge, 4),
        functools.partial(ExponentiatedGradient, 4, 2),
        functools.partial(Exp3IX, 4, 3, (-1, 2)),
    ],
)
def test_a_loaded_learner_goes_on_as_the_saved_one(make, tmp_path):
    learner = make()
    learner.run(random_losses(0))
    learner.save(tmp_path / "a.se")
    np.testing.assert_array_equal(se.load(tmp_path / "a.se").run(random_losses(1)), learner.run(random_losses(1)))


@each_learner
def test_sb3_can_evaluate_it(make, env_id):
    learner = make(env_id, seed=0).learn(20)
    assert np.isfinite(evaluate_policy(learner, Monitor(gym.make(env_id, max_episode_steps=9)), 2, False)[0])


@pytest.mark.parametrize("make", [*HEDGES, ExponentiatedGradient])
@given(seeds, st.sampled_from([None, 0.5]), st.sampled_from([0, 0.4]))
def test_a_table_rounds_and_an_environment_give_the_same_weights(make, seed, rho, asleep):
    losses = random_losses(seed, 20, asleep=asleep)
    over_table, by_round = make(4, rho, seed=0), make(4, rho, seed=0)
    for row, held in zip(losses, over_table.run(losses), strict=True):
        np.testing.assert_array_equal(by_round.set_awake(~np.isnan(row)).weights, held)
        assert not held[np.isnan(row)].any()
        assert held.sum() == pytest.approx(float(not np.isnan(row).all()))
        by_round.update(np.nan_to_num(row, nan=7))
    assert_same(by_round, over_table)
    if make in HEDGES:
        assert_same(make(gym.make("SE/ExpertTable-v0", losses=losses), rho, seed=0).learn(20), over_table)


@pytest.mark.parametrize("make", [Exp3, Exp3IX])
@given(seeds, st.sampled_from([None, 2]))
def test_a_bandits_table_and_rounds_agree_and_only_played_cells_count(make, seed, rho):
    losses = random_losses(seed, asleep=0.3)
    losses[:, 0] = 0.5
    arms, by_round = make(4, rho, seed=seed).play(losses), make(4, rho, seed=seed)
    hidden = np.where(np.isnan(losses) | np.eye(4, dtype=bool)[arms], losses, 1)
    for row, arm, held in zip(losses, arms, make(4, rho, seed=seed).run(hidden), strict=True):
        np.testing.assert_array_equal(by_round.set_awake(~np.isnan(row)).weights, held)
        assert by_round.choose() == arm
        by_round.update(arm, row[arm])


def test_exp4_agrees_round_by_round_and_lets_advisers_sleep():
    losses, advice = random_losses(0, size=3), np.random.default_rng(0).dirichlet(np.ones(3), (60, 5))
    advice[::2, 1] = np.nan
    learner, held = Exp4(5, 3, seed=0), Exp4(5, 3, seed=0).run(losses, advice)
    for row, tips, expected in zip(losses, advice, held, strict=True):
        arm = learner.choose(tips)
        np.testing.assert_array_equal(learner.weights, expected)
        learner.update(arm, row[arm])
    assert not held[::2, 1].any()


def test_exp3_is_the_textbooks_when_both_run_freely():
    losses, learner, totals = random_losses(0, 200), Exp3(4, rho=20, loss_range=(-1, 3), seed=0), np.zeros(4)
    for row in losses:
        chances = softmax(-totals / 20)
        np.testing.assert_allclose(learner.weights, chances, rtol=0, atol=1e-12)
        arm = learner.choose()
        learner.update(arm, 4 * row[arm] - 1)
        totals[arm] += row[arm] / chances[arm]


def test_arms_are_drawn_by_their_weights():
    learner = Exp3(3, prior=[1, 3, 6], seed=0)
    np.testing.assert_allclose(
        np.bincount([learner.choose() for _ in range(20_000)]) / 20_000, [0.1, 0.3, 0.6], atol=0.01
    )


@given(seeds)
def test_hedge_is_the_teacher_on_the_summed_losses(seed):
    losses, prior = random_losses(seed), np.array([0.1, 0.2, 0.3, 0.4])
    learner = MultiplicativeWeights(n_experts=4, rho=3, prior=prior)
    learner.run(losses)
    np.testing.assert_allclose(learner.weights, se.teacher(np.log(prior), -losses.sum(0), 3, 3), atol=1e-14)
    np.testing.assert_allclose(MultiplicativeWeights(4, prior=prior).weights, prior)


@pytest.mark.parametrize("make", HEDGES)
@given(seeds, st.sampled_from([1e-60, 1e-6, 1e6, 1e60]), st.sampled_from([0, 0.3]))
def test_self_tuning_needs_no_known_range(make, seed, scale, asleep):
    losses = random_losses(seed, asleep=asleep)
    losses[:3] = losses[:3] * 0 + 0.1  # Ties, which rounding must not break.
    shifts = np.random.default_rng(seed).normal(size=(len(losses), 1))
    np.testing.assert_allclose(make(4).run(scale * (losses + shifts)), make(4).run(losses), atol=1e-9)


@pytest.mark.parametrize("make", HEDGES)
@given(seeds, st.sampled_from([None, 0.05, 30]), st.sampled_from([0, 0.5]), st.sampled_from([None, [1, 1, 1, 50]]))
def test_regret_stays_under_the_bound_on_wild_losses(make, seed, rho, asleep, prior):
    losses = np.tan(3 * random_losses(seed, asleep=asleep) - 1.5) + np.array([0, 1, 2, 3])
    learner = make(4, rho, prior=prior)
    own = np.nansum(learner.run(losses) * losses, 1, keepdims=True)
    assert np.nansum(own - losses, 0).max() <= learner.regret_bound()


def test_the_bounds_are_the_published_formulas():
    losses, log_n = np.tile(np.eye(4), (25, 1)), np.log(4)
    for learner, expected in [
        (MultiplicativeWeights(4, 5), 5 * log_n + 100 / 40),
        (MultiplicativeWeights(4), np.sqrt(100 * log_n) + 4 / 3 * log_n + 2),
        (Exp3(4), 2 * np.sqrt(400 * log_n)),
        (Exp3(4, 5, (0, 2)), 2 * (5 * log_n + 400 / 10)),
        (Exp3IX(4), 4 * np.sqrt(400 * log_n) + (2 * np.sqrt(400 / log_n) + 1) * (1 + np.log(2))),
    ]:
        learner.run(losses)
        assert learner.regret_bound() == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"rho": 2, "share": 0.002}])
def test_fixed_share_tracks_a_switching_expert_where_hedge_cannot(settings):
    losses = np.random.default_rng(0).random((4000, 8)) < 0.8 - 0.7 * np.eye(8)[np.arange(4000) // 1000]
    best, learner = best_switching_loss(losses, 3), FixedShare(8, **settings)
    tracking, hedging = ((each.run(losses) * losses).sum() - best for each in (learner, MultiplicativeWeights(8)))
    assert tracking < learner.regret_bound(switches=3) < hedging


def test_pandas_and_masked_gaps_are_sleepers():
    losses = random_losses(0, asleep=0.3)
    for table in (
        pd.DataFrame(losses).convert_dtypes(),
        np.ma.masked_array(np.nan_to_num(losses, nan=9), np.isnan(losses)),
    ):
        np.testing.assert_array_equal(MultiplicativeWeights(4).run(table), MultiplicativeWeights(4).run(losses))


@pytest.mark.parametrize("make", [MultiplicativeWeights, Exp3, Exp4])
def test_the_best_choice_does_not_depend_on_the_seed_of_a_run(make):
    env_id = f"SE/{TASKS[make][0]}-v0"
    assert len({make(env_id, seed=seed).learn(4000).weights.argmax() for seed in range(3)}) == 1


def test_a_weight_that_has_underflowed_comes_back():
    hedge = MultiplicativeWeights(2, rho=1).update([0, 1e5])
    assert hedge.weights.tolist() == [1, 0]
    assert hedge.set_awake([False, True]).weights.tolist() == [0, 1]
    assert hedge.update([0, 0]).update([1e5, 0]).weights.tolist() == [0.5, 0.5]


def test_rounds_keep_no_memory():
    hedge, row = MultiplicativeWeights(5).update(np.zeros(5)), np.arange(5.0)
    tracemalloc.start()
    for _ in range(20_000):
        hedge.update(row)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10_000


def test_self_play_finds_the_value_of_a_linear_program():
    matrix = np.random.default_rng(1).uniform(1, 2, (20, 30))
    value = -1 / linprog(-np.ones(20), matrix.T, np.ones(30)).fun
    rows, columns = self_play(matrix, 5000)
    assert value - 1e-3 < (matrix @ columns).min() <= (rows @ matrix).max() < value + 1e-3


@given(seeds, st.integers(1, 70), st.sampled_from([None, 0.5, 0.9]))
def test_a_blend_is_hedge_on_the_delayed_gradients(seed, horizon, quantile):
    forecasts, targets = random_losses(seed), random_losses(seed + 1)[:, 0]
    blend, hedge, gradients = (
        MultiplicativeWeights(4).blend(forecasts, targets, quantile, horizon),
        MultiplicativeWeights(4),
        [],
    )
    for t, (row, target) in enumerate(zip(forecasts, targets, strict=True)):
        np.testing.assert_allclose(
            [*blend.weights[t], blend.forecast[t]], [*hedge.weights, hedge.weights @ row], atol=1e-8
        )
        error = blend.forecast[t] - target
        gradients.append(row * (error if quantile is None else 1 - quantile if error > 0 else -quantile))
        if t + 1 >= horizon:
            hedge.update(gradients[t + 1 - horizon])


@pytest.mark.parametrize(
    ("make", "mistake", "cause"),
    [
        (MultiplicativeWeights, lambda it: it.update([1, 2]), "Expected 3 losses"),
        (MultiplicativeWeights, lambda it: it.update([np.nan, 1, np.inf]), r"got inf at \[2\]"),
        (MultiplicativeWeights, lambda it: it.run([[0, 1, 2], [0, -np.inf, 0]]), r"got -inf at \[1, 1\]"),
        (MultiplicativeWeights, lambda it: it.run([0, 1, 2]), "one row for each round"),
        (MultiplicativeWeights, lambda it: it.set_awake([0, 1, 2]), "3 flags"),
        (MultiplicativeWeights, lambda it: it.blend([[0, 1, 2]], [1], quantile=1), "below 1"),
        (ExponentiatedGradient, lambda it: it.update([1, 1, -0.01]), "price relatives must lie"),
        (Exp3, lambda it: it.update(0, 1.5), r"outside loss_range \(0, 1\)"),
        (Exp3, lambda it: it.update(0, np.nan), "outside loss_range"),
        (Exp3, lambda it: it.update(3, 0), "at most 2"),
        (Exp3, lambda it: it.update(-1, 0), "at least 0"),
        (Exp3IX, lambda it: it.run([[0, 0, 0], [0, 0, 2]]), "from 0 to 1"),
        (functools.partial(Exp4, n_arms=2), lambda it: it.update(0, 0), "Call choose"),
        (functools.partial(Exp4, n_arms=2), lambda it: it.choose(np.ones((3, 2))), "sum to 1"),
    ],
)
def test_bad_rounds_are_refused_and_change_nothing(make, mistake, cause):
    learner = make(3, seed=0)
    with pytest.raises(se.UsageError, match=cause):
        mistake(learner)
    assert_same(learner, make(3, seed=0))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: MultiplicativeWeights(), "number of experts"),
        (lambda: MultiplicativeWeights(10**9), "at most"),
        (lambda: MultiplicativeWeights(3, rho=0), "rho must be"),
        (lambda: MultiplicativeWeights(3, roh=1), "nearest is 'rho'"),
        (lambda: MultiplicativeWeights(2, prior=[1, 0]), "prior must lie"),
        (lambda: MultiplicativeWeights("SE/Portfolio-v0"), "learns from losses"),
        (lambda: MultiplicativeWeights("SE/StochasticBandit-v0"), "needs weights as actions"),
        (lambda: MultiplicativeWeights(3, env="SE/LeaderTrap-v0"), "environment has 2"),
        (lambda: ExponentiatedGradient("SE/LeaderTrap-v0"), "learns from price relatives"),
        (lambda: FixedShare(3, share=1), "below 1"),
        (lambda: Exp3("SE/LeaderTrap-v0"), "Discrete actions"),
        (lambda: Exp3(3, loss_range=(1, 1)), "highest loss"),
        (lambda: Exp3("CartPole-v1").learn(1), "outside loss_range"),
        (lambda: Exp4(3), "n_arms"),
        (lambda: Exp4("SE/StochasticBandit-v0"), "needs advice"),
    ],
)
def test_bad_settings_name_their_cause(make, cause):
    with pytest.raises(se.UsageError, match=cause):
        make()
