"""An exported program acts as `predict` does, and needs only torch."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import se_rl as se
from any_space import ACTIONS, OBSERVATIONS, Match
from se_agents import PolicyGradient
from se_rl.layout import map_arrays, stacked
from toys import Cue

PAIRS = list(zip(OBSERVATIONS, 2 * list(ACTIONS), strict=False))


def exported(agent, tmp_path):
    agent.export(tmp_path / "policy.pt2")
    return torch.export.load(tmp_path / "policy.pt2").module()


@pytest.mark.parametrize(("sees", "does"), PAIRS)
def test_it_gives_predicts_actions_for_any_number_of_observations(sees, does, tmp_path):
    space = OBSERVATIONS[sees]
    agent = PolicyGradient(functools.partial(Match, space, ACTIONS[does]), n_steps=16, seed=0).learn(256)
    program = exported(agent, tmp_path)
    for count in 1, 30:
        obs = stacked([space.sample() for _ in range(count)])
        actual, expected = program(map_arrays(torch.tensor, obs)).numpy(), agent.predict(obs, deterministic=True)[0]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_it_takes_and_returns_the_state_and_obeys_masks(tmp_path):
    agent = PolicyGradient(lambda: Cue(masked=True), recurrent=8, seed=0).learn(1)
    program, rng, state = exported(agent, tmp_path), np.random.default_rng(0), np.zeros((20, 8), np.float32)
    for _ in range(3):
        obs, masks = rng.integers(4, size=20), np.arange(3) != rng.integers(3, size=(20, 1))
        actual = program(*map(torch.tensor, (obs, state, masks)))
        actions, state = agent.predict(obs, state, deterministic=True, action_masks=masks)
        np.testing.assert_array_equal(actual[0], actions)
        np.testing.assert_allclose(actual[1], state, atol=1e-6)


def test_a_rule_that_forbids_cannot_be_left_out(tmp_path):
    agent = se.Agent(
        Match(spaces.Discrete(2), spaces.Discrete(2)), se.LogQ() + se.Rule(lambda obs, action: 0.0 * action)
    )
    program = exported(agent, tmp_path)
    assert program(torch.tensor([0, 1]), torch.eye(2).bool()).tolist() == [0, 1]
    with pytest.raises((TypeError, ValueError)):
        program(torch.tensor([0, 1]))


def test_what_cannot_be_exported_says_why(tmp_path):
    class Counts(nn.Module):
        def forward(self, obs):
            return obs.reshape(len(obs), -1)

    agent = PolicyGradient("CartPole-v1", network=Counts())
    for name, cause in ("a.onnx", r"end in \.pt2"), ("a.pt2", r"x\.shape\[0\] for len"):
        with pytest.raises(se.UsageError, match=cause):
            agent.export(tmp_path / name)


def test_it_runs_where_se_rl_cannot_be_imported(tmp_path):
    network = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Mish())
    agent = PolicyGradient("Pendulum-v1", network=network, seed=0).learn(2048)
    agent.export(tmp_path / "policy.pt2")
    script = """
import sys
sys.modules.update(dict.fromkeys(["se_rl", "se_envs", "se_agents", "gymnasium", "numba"]))
import torch
print(torch.export.load("policy.pt2").module()(torch.tensor([[0.6, 0.8, -3.0]])).item())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert [float(printed)] == pytest.approx(agent.predict([0.6, 0.8, -3.0], deterministic=True)[0], abs=1e-6)
