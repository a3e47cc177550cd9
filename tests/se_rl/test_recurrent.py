"""The recurrent policy: its gradient is torch's GRU's, and it remembers."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch.nn.utils import parameters_to_vector

import se_rl as se
from se_agents import BehaviourCloning, DAgger, Distillation, PolicyGradient, RLAsInference
from se_rl.models.descent import Descent
from se_rl.models.losses import squared_error
from se_runs.evaluation import play
from toys import Cue, batches_of


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 20))
def test_the_gradient_through_interleaved_chains_is_autograds(chains, size):
    model, rng = (
        PolicyGradient("CartPole-v1", recurrent=size, net_arch=[5], seed=0).actor.model,
        np.random.default_rng(chains),
    )
    model.parameters.weights.add_(torch.tensor(rng.normal(0, 0.3, model.parameters.size)))
    reference, successor = copy.deepcopy(model.module).double(), np.full(len(chains), -1)
    inputs, targets = rng.standard_normal((len(chains), 4 + size), np.float32), rng.normal(size=(len(chains), 2))
    for chain in set(chains):
        rows = np.flatnonzero(np.equal(chains, chain))
        successor[rows[:-1]], memory = rows[1:], torch.tensor(inputs[rows[:1], 4:]).double()
        loss = 0
        for row in rows:
            outputs, memory = reference(torch.cat([torch.tensor(inputs[[row], :4]), memory], 1)).split([2, size], 1)
            loss += ((outputs - torch.tensor(targets[row])) ** 2).sum() / (2 * len(chains))
        loss.backward()
    model.fit(inputs, squared_error(targets), Descent(1, 100, 0.0, 1.0), successor)
    expected = parameters_to_vector(tensor.grad for tensor in reference.parameters()).numpy()
    assert np.linalg.norm(model.gradient - expected) <= 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_predict_retraces_the_rollouts_memory_across_batches_and_episodes(env_id):
    agent = PolicyGradient(env_id, recurrent=8, n_envs=3, n_steps=30, learning_rate=0, normalize_obs=False, seed=0)
    state, n_starts = None, 0
    for batch in batches_of(agent, 2):
        for rows in np.arange(90).reshape(30, 3):
            remembered = np.where(batch.first[rows, None], 0, 0 if state is None else state)
            np.testing.assert_allclose(batch.features[rows, -8:], remembered + np.zeros(8), atol=1e-6)
            _, state = agent.predict(batch.obs[rows], state, batch.first[rows])
        going_on = ~batch.terminated[-3:]
        np.testing.assert_allclose(batch.cut_features[-going_on.sum() :, -8:], state[going_on], atol=1e-6)
        n_starts += batch.first.sum()
    assert n_starts > 3
    assert agent.log["kl"] == pytest.approx(0, abs=1e-9)


@pytest.fixture(scope="module")
def expert():
    return PolicyGradient(Cue, recurrent=True, seed=0).learn(12_000)


def test_it_solves_what_the_mlp_cannot(expert):
    assert play(expert, Cue(), 50, seed=0)[0].mean() == 1
    assert evaluate_policy(expert, Monitor(Cue()), 20)[0] == 1
    assert play(RLAsInference(Cue, recurrent=True, seed=0).learn(12_000), Cue(), 50, seed=0)[0].mean() == 1
    assert play(PolicyGradient(Cue, seed=0).learn(24_000), Cue(), 200, seed=0)[0].mean() < 0.65


def test_it_keeps_to_a_mask_while_it_learns_to_remember():
    def make():
        return Cue(masked=True)

    agent = PolicyGradient(make, recurrent=True, seed=0).learn(12_000)
    assert play(agent, make(), 50, seed=0)[0].mean() == 1
    assert play(agent, make(), 50, seed=0, deterministic=False)[0].mean() > 0.8


@pytest.mark.parametrize("make", [BehaviourCloning, DAgger, Distillation])
def test_imitators_learn_to_remember_from_an_expert_that_does(expert, make):
    shown = se.Demonstrations.record(expert, Cue(), 20) if make is BehaviourCloning else expert
    assert play(make(Cue, shown, recurrent=True, seed=0).learn(3000), Cue(), 50, seed=1)[0].mean() == 1


def test_demonstrations_must_say_where_episodes_begin(expert):
    obs, actions, _, starts, *_ = se.Demonstrations.record(expert, Cue(), 20).recording
    with pytest.raises(se.UsageError, match="episode_starts"):
        BehaviourCloning(Cue, (obs, actions), recurrent=True).learn(1)
    by_episode = obs.reshape(20, -1), actions.reshape(20, -1)
    first, second = (
        BehaviourCloning(Cue, shown, recurrent=4, seed=0).learn(1)
        for shown in (by_episode, (obs, actions, None, starts))
    )
    assert first.policy.cell.weight_hh.equal(second.policy.cell.weight_hh)


def test_a_state_that_does_not_fit_is_refused(expert):
    obs = gym.spaces.Discrete(4).sample()
    with pytest.raises(se.UsageError, match=r"state must be .* \(1, 64\)"):
        expert.predict(obs, np.zeros((2, 64)))
    with pytest.raises(se.UsageError, match="episode_start must have"):
        expert.predict(obs, np.zeros((1, 64)), [True, False])
