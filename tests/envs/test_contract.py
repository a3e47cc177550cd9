"""What holds for every id under SE/."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from se_envs.errors import UsageError

IDS = [env_id for env_id in gym.registry if env_id.startswith("SE/")]
each_id = pytest.mark.parametrize("env_id", IDS)
each_compiled_id = pytest.mark.parametrize("env_id", [env_id for env_id in IDS if gym.spec(env_id).vector_entry_point])


@each_id
# The checker's advice on spaces, which a twin must copy from its original.
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_passes_gymnasiums_checker(env_id):
    check_env(gym.make(env_id).unwrapped)


@each_compiled_id
def test_a_vector_of_one_is_gymnasiums_vector_over_the_env(env_id):
    ours = gym.make_vec(env_id, 1, max_episode_steps=15)
    theirs = gym.make_vec(env_id, 1, "sync", max_episode_steps=15)
    assert type(ours).__name__ == "CompiledVectorEnv"
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], strict=True)
    ours.action_space.seed(0)
    for _ in range(100):
        actions = ours.action_space.sample()
        for actual, expected in zip(ours.step(actions)[:4], theirs.step(actions)[:4], strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@each_id
def test_trains_under_sb3(env_id):
    model = PPO("MlpPolicy", make_vec_env(env_id, 2), n_steps=32, n_epochs=1, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    after = model.learn(128).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()


@each_id
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alone(env_id, duplicate):
    env = gym.make(env_id)
    env.reset(seed=0)
    other, action = duplicate(env), env.action_space.sample()
    np.testing.assert_equal([other.step(action) for _ in range(3)], [env.step(action) for _ in range(3)])


@each_id
def test_bad_actions_are_refused_and_change_nothing(env_id):
    env = gym.make(env_id).unwrapped
    env.reset(seed=0)
    untouched = copy.deepcopy(env)
    for action in [np.nan, [0] * 99] + [-1, 99, 0.5] * isinstance(env.action_space, gym.spaces.Discrete):
        with pytest.raises(UsageError, match="action"):
            env.step(action)
    action = env.action_space.sample()
    np.testing.assert_equal(env.step(action), untouched.step(action))


def test_reset_mask_restarts_only_the_chosen_copies():
    envs = gym.make_vec("SE/CartPole-v1", 3)
    before, _ = envs.reset(seed=0)
    after, _ = envs.reset(options={"reset_mask": np.array([False, True, False])})
    assert (before != after).any(1).tolist() == [False, True, False]


def test_unknown_names_get_the_nearest():
    with pytest.raises(TypeError, match="nearest is 'size'"):
        gym.make("SE/Grid-v0", siez=3)
    with pytest.raises(UsageError, match="nearest is 'low'"):
        gym.make("SE/CartPole-v1").reset(options={"lo": 0})
    with pytest.raises(UsageError, match="at most 1,024"):
        gym.make("SE/Chain-v0", size=10**9)


def test_a_new_process_needs_no_torch_and_compiles_nothing():
    script = """
import sys, gymnasium as gym
env = gym.make("se_envs:SE/CartPole-v1"); env.reset(); env.step(0)
from se_envs.simulator import _step_all
print("torch" in sys.modules, len(_step_all.stats.cache_misses))
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1].split() == ["False", "0"]
