"""DeepSea, KeyDoor, Hazard, Memory and Catch, against what their descriptions imply."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from se_envs.errors import UsageError


def total(env, actions):
    env.reset()
    return sum(env.step(action)[1] for action in actions)


@given(st.integers(1, 6), st.integers(0, 100))
def test_one_way_through_deep_sea_pays(size, mapping_seed):
    env = gym.make("SE/DeepSea-v0", size=size, mapping_seed=mapping_seed)
    returns = sorted(total(env, actions) for actions in itertools.product([0, 1], repeat=size))
    assert returns[-1] == pytest.approx(0.99) == env.unwrapped.optimal_return()
    assert returns[-2] == 0


def test_deep_sea_shuffles_its_actions_cell_by_cell():
    assert total(gym.make("SE/DeepSea-v0", size=20, mapping_seed=None), [1] * 20) == pytest.approx(0.99)
    env = gym.make("SE/DeepSea-v0", size=20)
    assert max(total(env, [action] * 20) for action in (0, 1)) <= 0
    env.reset()
    assert [env.step(0)[2] for _ in range(20)] == [False] * 19 + [True]


@given(st.integers(4, 7), st.integers(0, 100))
def test_key_doors_optimum_is_a_breadth_first_searchs(size, layout_seed):
    env = gym.make("SE/KeyDoor-v0", size=size, layout_seed=layout_seed).unwrapped
    distances, queue = {env.reset()[0]: 0}, [env.reset()[0]]
    for state in queue:
        for action in range(4):
            env.state = [state]
            arrival, _, ended, *_ = env.step(action)
            if arrival not in distances:
                distances[arrival] = distances[state] + 1
                queue += [arrival] * (not ended)
    assert all(state % size < size // 2 for state in distances if state < size * size), "through the door with no key"
    assert env.optimal_return() == pytest.approx(1 - 0.009 * distances[2 * size * size - 1])


@given(st.integers(3, 8), st.floats(0, 2))
def test_hazards_optimum_mixes_the_straight_and_the_dry_way(size, share):
    env = gym.make("SE/Hazard-v0", size=size).unwrapped
    assert env.optimal_return(share * (size - 2)) == pytest.approx(0.25 + 0.5 * min(share, 1), abs=1e-6)


def test_hazards_exact_totals_are_what_playing_gives():
    envs = gym.make_vec("SE/Hazard-v0", 20_000, size=3, slip=0.2, max_episode_steps=10)
    envs.reset(seed=0)
    envs.action_space.seed(1)
    totals, playing = np.zeros(2), np.ones(20_000, bool)
    for _ in range(10):
        _, rewards, terminated, _, info = envs.step(envs.action_space.sample())
        totals += np.mean(rewards * playing), np.mean(info["cost"] * playing)
        playing &= ~terminated
    assert envs.task.mdp.episode_totals(np.full((9, 4), 0.25), 10) == pytest.approx(totals, rel=0.02)
    with pytest.raises(UsageError, match="within a budget of 0"):
        envs.task.mdp.optimal_return(0)


@given(st.integers(1, 20), st.integers(0, 100), st.integers(0, 1))
def test_memory_shows_its_cue_once_and_pays_for_repeating_it(delay, seed, answer):
    env = gym.make("SE/Memory-v0", delay=delay)
    cue, steps = env.reset(seed=seed)[0], [env.step(1 - answer)[:3] for _ in range(delay)]
    assert steps == [(2, 0, False)] * (delay - 1) + [(3, 0, False)]
    assert env.step(answer)[1:3] == (answer == cue, True)


@given(st.integers(2, 12), st.integers(1, 3), st.integers(0, 100))
def test_following_the_ball_in_the_picture_catches_it(size, scale, seed):
    env = gym.make("SE/Catch-v0", size=size, scale=scale)
    picture = env.reset(seed=seed)[0]
    assert (picture == 255).sum() == 2 * scale**2
    ball, paddle = (picture[row, :, 0].argmax() // scale for row in (0, -1))
    moves = [1 + np.sign(ball - paddle)] * abs(ball - paddle) + [1] * (size - 1 - abs(ball - paddle))
    assert [env.step(move)[1:3] for move in moves] == [(0, False)] * (size - 2) + [(1, True)]
    env.reset(seed=seed)
    assert sum(env.step(1)[1] for _ in moves) == (ball == paddle)
