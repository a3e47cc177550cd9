import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from se_envs.errors import UsageError


def mdp_of(name, **settings):
    return gym.make(f"SE/{name}-v0", **settings).unwrapped.mdp


def test_sure_walks_have_their_closed_form_values():
    chain, grid = mdp_of("Chain", size=6, slip=0), mdp_of("Grid", size=4, slip=0)
    assert chain.expected_return(chain.optimal_policy(0.9), 0.9) == pytest.approx(0.9**4)
    assert grid.expected_return(grid.optimal_policy(0.9), 0.9) == pytest.approx(-(1 - 0.9**6) / 0.1)


@given(st.integers(0, 1000), st.floats(0, 0.99))
def test_no_deterministic_policy_beats_the_optimal_one(seed, gamma):
    mdp = mdp_of("RandomMDP", n_states=4, n_actions=2, mdp_seed=seed)
    best = np.max([mdp.values(np.eye(2)[list(plan)], gamma) for plan in itertools.product((0, 1), repeat=4)], axis=0)
    np.testing.assert_allclose(mdp.values(mdp.optimal_policy(gamma), gamma), best)


@pytest.mark.parametrize("name", ["RandomMDP", "Chain", "Grid"])
def test_the_solvers_agree_with_simulated_episodes(name):
    mdp, count, gamma, rng = mdp_of(name), 20_000, 0.9, np.random.default_rng(0)
    n_states, n_actions, _ = mdp.transitions.shape
    policy = rng.dirichlet(np.full(n_actions, 5), n_states)
    envs = gym.make_vec(f"SE/{name}-v0", count)
    states, _ = envs.reset(seed=0)
    returns, visits, weight = np.zeros(count), np.zeros(n_states), np.ones(count)
    for _ in range(120):
        visits += np.bincount(states, weight, n_states) / count
        actions = (rng.random((count, 1)) > policy[states, :-1].cumsum(1)).sum(1)
        states, rewards, terminated, _, _ = envs.step(actions)
        returns += weight * rewards
        weight *= gamma * ~terminated
    assert returns.mean() == pytest.approx(mdp.expected_return(policy, gamma), abs=4 * returns.std() / count**0.5)
    np.testing.assert_allclose(visits, mdp.occupancy(policy, gamma), atol=0.05)
    np.testing.assert_allclose((policy * mdp.q_values(policy, gamma)).sum(1), mdp.values(policy, gamma), atol=1e-12)


def test_the_solvers_refuse_what_is_no_policy():
    mdp = mdp_of("Chain")
    with pytest.raises(UsageError, match="rows sum to 1"):
        mdp.values(np.ones((8, 2)), 0.9)
    with pytest.raises(UsageError, match="gamma below 1"):
        mdp.optimal_policy(1)
