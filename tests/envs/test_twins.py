import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv

from se_envs.twins import twin_of

REACH = {
    "Acrobot-v1": [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    "CartPole-v1": [2.5, 3, 0.22, 3],
    "MountainCar-v0": [1.2, 0.07],
    "MountainCarContinuous-v0": [1.2, 0.07],
    "Pendulum-v1": [20, 8],
}
VARIANTS = [
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("MountainCar-v0", {"goal_velocity": 0.03}),
    ("Pendulum-v1", {"g": 3.7}),
]


@pytest.mark.parametrize(("env_id", "settings"), [(env_id, {}) for env_id in REACH] + VARIANTS)
def test_a_step_from_any_state_is_gymnasiums(env_id, settings):
    original, twin = gym.make(env_id, **settings).unwrapped, gym.make(f"SE/{env_id}", **settings).unwrapped
    assert (twin.observation_space, twin.action_space) == (original.observation_space, original.action_space)
    rng, endings = np.random.default_rng(0), set()
    twin.action_space.seed(0)
    for _ in range(2000):
        original.reset()
        twin.reset()
        original.state = twin.state = rng.uniform(-1, 1, len(REACH[env_id])) * REACH[env_id]
        action = twin.action_space.sample()
        if isinstance(twin.action_space, gym.spaces.Box):
            action *= 1.5  # Also beyond the bounds.
        expected, actual = original.step(action), twin.step(action)
        np.testing.assert_allclose(np.hstack(actual[:4]), np.hstack(expected[:4]), rtol=0, atol=1e-6)
        endings.add(actual[2])
    assert endings == ({False} if env_id == "Pendulum-v1" else {False, True})


@pytest.mark.parametrize("env_id", REACH)
def test_seeds_options_limits_and_pictures_are_gymnasiums(env_id):
    original, twin = (gym.make(name, render_mode="rgb_array") for name in (env_id, f"SE/{env_id}"))
    assert twin.spec.max_episode_steps == original.spec.max_episode_steps
    assert twin.spec.reward_threshold == original.spec.reward_threshold
    chosen = {"x_init": 0.3, "y_init": 0.1} if env_id == "Pendulum-v1" else {"low": -0.02, "high": 0.01}
    for seed, options in (1, None), (None, None), (2, chosen), (None, None):
        expected = original.reset(seed=seed, options=options)[0]
        np.testing.assert_allclose(twin.reset(seed=seed, options=options)[0], expected, atol=1e-6)
    np.testing.assert_array_equal(twin.render(), original.render())


def test_only_plain_ids_have_twins():
    assert [twin_of(env_id) for env_id in REACH] == [f"SE/{env_id}" for env_id in REACH]
    assert twin_of("CartPole-v0") is twin_of("FrozenLake-v1") is None


@pytest.mark.parametrize(
    "change",
    [
        {"max_episode_steps": 100},
        {"kwargs": {"sutton_barto_reward": True}},
        {"entry_point": "toys:Counter"},
        {"additional_wrappers": (gym.wrappers.ClipReward.wrapper_spec(max_reward=0.5),)},
    ],
)
def test_a_re_registered_id_has_no_twin(registry, change):
    registry["CartPole-v1"] = dataclasses.replace(registry["CartPole-v1"], **change)
    assert twin_of("CartPole-v1") is None


def test_a_patched_class_has_no_twin(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: step(self, action))
    monkeypatch.setattr(AcrobotEnv, "LINK_MASS_2", 1.2)
    assert twin_of("CartPole-v1") is twin_of("Acrobot-v1") is None


def test_a_changed_constant_that_a_short_run_would_not_meet_rules_out_the_twin(monkeypatch):
    monkeypatch.setattr(AcrobotEnv, "MAX_VEL_1", 5.0)
    assert twin_of("Acrobot-v1") is None
