"""A user's compiled environment, through `se_envs.register`."""

import dataclasses

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import se_envs
from se_agents import PolicyGradient
from se_envs.errors import UsageError
from se_runs.evaluation import play
from toys import batches_of

pytestmark = pytest.mark.usefixtures("registry")


def reset(state, params, rng):
    state[1] = rng.random()


@numba.njit
def step(state, action, params, rng):
    state[0] = max(state[0] + action[0], 0)
    return -1, state[0] == params[0]


def cost(state, action, params):
    return state[0]


def mask(state, params, allowed):
    allowed[0] = state[0] > 0


def corridor(length=4, **changes):
    fields = {"step": step, "state_size": 2, "params": [length], "cost": cost, "mask": mask} | changes
    return se_envs.Task(reset, fields.pop("step"), spaces.Discrete(length + 1), spaces.Discrete(3, start=-1), **fields)


def test_one_call_gives_the_env_the_vector_and_the_fused_rollout():
    se_envs.register("Own-v0", corridor, max_episode_steps=20)
    env = gym.make("Own-v0", length=2)
    check_env(env.unwrapped, skip_render_check=True)
    np.testing.assert_equal(env.reset(), (0, {"cost": 0, "action_mask": [0, 1, 1]}))
    np.testing.assert_equal(env.step(1), (1, -1, False, False, {"cost": 1, "action_mask": [1, 1, 1]}))
    assert env.step(1)[2]

    ours, theirs = gym.make_vec("Own-v0", 3), gym.make_vec("Own-v0", 3, "sync")
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for actions in np.random.default_rng(0).integers(-1, 2, (60, 3)):
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))

    agent = PolicyGradient("Own-v0", seed=0).learn(10_000)
    assert "Own-v0, compiled" in repr(agent)
    assert play(agent, gym.make("Own-v0"), 1, seed=0)[0] == -4
    (batch,) = batches_of(agent)
    np.testing.assert_array_equal(batch.cost, batch.next_obs)


def test_a_task_typed_at_a_prompt_needs_no_file_and_no_time_limit():
    names = {}
    exec("def step(state, action, params, rng):\n    return action[0], False", names)
    se_envs.register("Own-v0", corridor(step=names["step"]))
    assert PolicyGradient("Own-v0").learn(1).num_timesteps == 1024
    envs = gym.make_vec("Own-v0", 2)
    envs.reset()
    assert envs.step([1, 0])[1].tolist() == [1, 0]


def past_the_end(state, action, params, rng):
    return params[7], False


def complains(state, action, params, rng):
    if action[0] == 1:
        raise ValueError("not that way")
    return 0.0, False


def replaces_its_state(state, action, params, rng):
    state = state + action
    return state[0], False


def test_a_step_may_add_to_its_whole_state_in_place():
    def step(state, action, params, rng):
        state += action
        return state[0], False

    se_envs.register("Own-v0", corridor(step=step))
    env = gym.make("Own-v0")
    env.reset()
    assert [env.step(1)[1] for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(("broken", "error"), [(past_the_end, IndexError), (complains, ValueError)])
def test_a_fault_in_the_users_code_is_raised(broken, error):
    se_envs.register("Own-v0", corridor(step=broken))
    with pytest.raises(error):
        PolicyGradient("Own-v0", seed=0).learn(1)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (lambda: corridor(step=lambda state, action, params, rng: 1.0), "return reward, terminated"),
        (lambda: corridor(step=lambda state, action: (1.0, False)), r"take \(state, action, params, rng\)"),
        (lambda: corridor(step=lambda state, action, params, rng: (open("x"), False)), "cannot compile step"),  # noqa: PTH123, SIM115
        (lambda: corridor(step=lambda state, action, params, rng: (state[0] > 3, -1.0)), "True or False"),
        (lambda: corridor(step=lambda state, action, params, rng: (np.random.rand(), False)), "argument rng"),  # noqa: NPY002
        (lambda: corridor(step=replaces_its_state), r"as in state\[:\] ="),
        (lambda: corridor(step=3), "plain function"),
        (lambda: corridor(params={"a": 1}), "params must be"),
        (lambda: corridor(2**24), "float32"),
        (lambda: dataclasses.replace(corridor(), action_space=spaces.Box(0, 1)), "mask needs Discrete"),
        (lambda: dataclasses.replace(corridor(), observation_space=spaces.Box(0, 1, (3,))), "Pass observe="),
        (lambda: dataclasses.replace(corridor(), action_space=spaces.MultiBinary(2)), "Box or a Discrete"),
        (lambda: None, "must return an se_envs.Task"),
    ],
)
def test_mistakes_name_their_cause(task, cause):
    se_envs.register("Own-v0", task)
    with pytest.raises(UsageError, match=cause):
        gym.make("Own-v0").reset()
