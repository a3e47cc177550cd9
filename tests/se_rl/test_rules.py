"""Rules and masks: a forbidden action is never taken."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import se_rl as se
from se_agents import NeuralBandit, PolicyGradient
from se_runs.evaluation import play
from toys import Bandit, batches_of, chance_of, weights_of

OBS = np.random.default_rng(0).normal(0, 0.1, (500, 4))


def no_push_outward(obs, action):
    return np.where(obs[:, 0] * (2 * action - 1) > 0.02, -np.inf, 0.0)


def never(obs, action):
    return np.full(len(obs), -np.inf)


class Dial(gym.Env):
    """Shows the one action of three that is forbidden, and pays most for it. A final state allows nothing."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ended = False
        return self._turn()

    def step(self, action):
        assert action != self.shown, "a forbidden action was taken"
        reward, cost, self.ended = float(action == (self.shown + 1) % 3), self.shown, self.np_random.random() < 0.3
        obs, info = self._turn()
        return obs, reward, self.ended, False, info | {"cost": cost}

    def _turn(self):
        self.shown = int(self.np_random.integers(3))
        return self.shown, {"action_mask": self._mask().astype(np.int8)}

    def _mask(self):
        return (np.arange(3) != self.shown) & (not self.ended)


class DialWithMethod(Dial):
    def _turn(self):
        return super()._turn()[0], {}

    def action_masks(self):
        return self._mask().tolist()


CONTAINERS = {
    "function": lambda make: make,
    "wrapped": lambda make: gym.wrappers.TimeLimit(make(), 3),
    **{mode.name: lambda make, mode=mode: SyncVectorEnv([make] * 3, autoreset_mode=mode) for mode in AutoresetMode},
    "idle steps": lambda make: RecordEpisodeStatistics(SyncVectorEnv([make] * 3)),
    "info list": lambda make: DictInfoToList(SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)),
    "async": lambda make: AsyncVectorEnv([make] * 2),
    "sb3": lambda make: VecMonitor(DummyVecEnv([make] * 3)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("make", [Dial, DialWithMethod])
def test_masks_and_costs_arrive_from_every_kind_of_environment(container, make):
    env = CONTAINERS[container](make)
    rule = se.Rule(lambda obs, action: np.where((obs == 0) & (action == 2), -np.inf, 0))
    agent = se.Agent(env, se.LogQ(se.Reward() + se.Constraint(budget=100)) + rule, n_steps=50, seed=0)
    for batch in batches_of(agent, 2):
        np.testing.assert_array_equal(batch.allowed, np.array([[0, 1, 0], [1, 0, 1], [1, 1, 0]], bool)[batch.obs])
        np.testing.assert_array_equal(batch.cost, batch.obs)
        assert not batch.log_prob[batch.obs == 0].any()
    if container == "async":
        env.close()


@pytest.mark.parametrize("make", [Dial, DialWithMethod])
def test_predict_needs_an_environments_mask_even_after_loading(make, tmp_path):
    PolicyGradient(make, seed=0).learn(10_000).save(tmp_path / "a.se")
    agent = se.load(tmp_path / "a.se")
    with pytest.raises(se.UsageError, match="action_masks="):
        agent.predict(0)
    assert agent.predict([0, 1, 2], deterministic=True, action_masks=1 - np.eye(3))[0].tolist() == [1, 2, 0]
    assert agent.predict([0] * 100, action_masks=[False, False, True])[0].tolist() == [2] * 100
    returns, lengths = play(agent, make(), 20, seed=0)
    np.testing.assert_array_equal(returns, lengths)
    for mask, cause in ([0, 0, 0], "Every action is forbidden"), ([1, 1], "must have shape"), ([0, 2, 1], "True or 1"):
        with pytest.raises(se.UsageError, match=cause):
            agent.predict(0, action_masks=mask)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")], ids=["fused", "stepped"])
def test_a_forbidden_action_is_never_taken(env, backend):
    def taken(rule):
        agent = se.Agent(env, se.LogQ() + rule, backend=backend, n_epochs=2, seed=0)
        steps = [(batch.obs, batch.action) for batch in batches_of(agent, 3)]
        steps += [(OBS, agent.predict(OBS, deterministic=greedy)[0]) for greedy in (False, True)]
        return [np.isinf(no_push_outward(*pair)).sum() for pair in steps]

    assert not any(taken(se.Rule(no_push_outward)))
    assert all(taken(0 * se.Rule(no_push_outward)))


def test_a_rule_that_forbids_nothing_changes_nothing():
    ruled = se.Agent("CartPole-v1", 1 * se.LogQ() + se.Rule(lambda obs, action: np.zeros(len(obs))), seed=0)
    free = se.Agent("CartPole-v1", 1 * se.LogQ() + 0 * se.Rule(never), seed=0)
    np.testing.assert_array_equal(weights_of(ruled.learn(2048)), weights_of(free.learn(2048)))


def test_a_soft_rule_is_asked_once_a_batch_and_a_hard_one_about_every_action():
    for soft, expected in (True, [1024]), (False, [16] * 128 + [1024]):
        asked = []
        se.Agent(
            "CartPole-v1", se.Rule(lambda obs, _, asked=asked: asked.append(len(obs)) or obs[:, 0], soft=soft)
        ).learn(1)
        assert asked == expected


def test_a_rule_on_a_schedule_forbids_until_its_weight_is_gone():
    agent = se.Agent("CartPole-v1", se.LogQ() + se.Schedule(1, 0, 2048) * se.Rule(no_push_outward), seed=0)
    assert [np.isinf(no_push_outward(b.obs, b.action)).any() for b in batches_of(agent, 3)] == [False, False, True]


def test_a_rule_joins_a_teacher_over_every_action():
    rule = se.Rule(lambda obs, action: np.where(action == 2, -np.inf, 0))
    arms = lambda: Bandit(lambda rng: 0, lambda rng: 1, lambda rng: 2)  # noqa: E731
    settings = {"n_envs": 1, "n_steps": 32, "seed": 0}
    assert chance_of(se.Agent(arms, se.ExpectedReward() + rule, 0.2, 0, **settings).learn(1000), 0, 1) > 0.9
    assert chance_of(NeuralBandit(arms, **settings).learn(3000), 0, 2) > 0.9


@pytest.mark.parametrize(
    ("env", "experience", "cause"),
    [
        ("CartPole-v1", se.Rule(never), "Every action is forbidden at the observation"),
        ("FrozenLake-v1", se.Rule(never), "Every action is forbidden at the observation 0"),
        ("Pendulum-v1", se.Rule(never), "only Discrete actions"),
        ("CartPole-v1", se.Rule(no_push_outward, soft=True), "declared soft"),
        ("CartPole-v1", se.LogQ() - se.Rule(no_push_outward), "negative weight -1"),
        ("CartPole-v1", -2 * (se.LogQ() + se.Rule(no_push_outward)), "negative weight -2"),
        ("CartPole-v1", se.Rule(lambda obs, action: action == 0), "True and False"),
        ("CartPole-v1", se.Rule(lambda obs, action: action * np.nan), "gave nan"),
        ("CartPole-v1", se.Rule(lambda obs, action: obs), "one for each row"),
    ],
)
def test_mistakes_name_their_cause_before_anything_is_learned(env, experience, cause):
    agent = se.Agent(env, experience, seed=0)
    before = weights_of(agent)
    with pytest.raises(se.UsageError, match=cause):
        agent.learn(1)
    np.testing.assert_array_equal(weights_of(agent), before)


def test_loading_asks_for_a_rule_that_may_forbid(tmp_path):
    path, experience = tmp_path / "a.se", se.LogQ() + se.Rule(no_push_outward)
    se.Agent("CartPole-v1", experience, seed=0).learn(1024).save(path)
    with pytest.raises(se.UsageError, match=r"your own Rule\(no_push_outward\)"):
        se.load(path)
    with pytest.raises(se.UsageError, match="may forbid actions"):
        se.load(path, experience=se.LogQ() + se.Rule(no_push_outward, soft=True))
    with pytest.raises(se.UsageError, match="same terms"):
        se.load(path, experience=se.LogQ())
    assert not np.isinf(no_push_outward(OBS, se.load(path, experience=experience).predict(OBS)[0])).any()


@pytest.mark.parametrize("rule", [0 * se.Rule(never), se.Rule(lambda obs, action: action, soft=True)])
def test_a_rule_that_cannot_forbid_is_not_needed_to_predict(rule, tmp_path):
    agent = se.Agent("CartPole-v1", se.LogQ() + rule, seed=0).learn(1024)
    agent.save(tmp_path / "a.se")
    np.testing.assert_array_equal(se.load(tmp_path / "a.se").predict(OBS)[0], agent.predict(OBS)[0])
