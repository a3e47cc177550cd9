"""The shared teacher and student on a float64 table, against a finite MDP's true gradient."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Discrete
from scipy.special import softmax

import se_rl as se
from se_envs.mdp import FiniteMDP
from se_rl.actions import Actions
from se_rl.batch import Batch
from se_rl.lessons import Lesson
from se_rl.models.model import Model
from se_rl.settings import Settings
from se_rl.student import Student
from se_rl.threads import Threads
from se_runs.verify.check import Check, control, falls_as_inverse, match, relative_error

TOLERANCE = 1e-10
GAMMA = 0.9
_REFERENCE = "true gradient of J"
_COMPLEX_STEP = 1e-30


class Table:
    """A random softmax policy with one logit for each state and action, and its exact values."""

    def __init__(self, mdp: FiniteMDP) -> None:
        self.mdp = mdp
        self.logits = np.random.default_rng(0).standard_normal(mdp.transitions.shape[:2])
        self.policy = softmax(self.logits, axis=1)
        self.q_values = mdp.q_values(self.policy, GAMMA)
        self.occupancy = mdp.occupancy(self.policy, GAMMA)
        self.true_gradient = self.derivative(mdp.expected_return)

    def derivative(self, function: Callable[[np.ndarray, float], Any]) -> np.ndarray:
        """Of `function(policy, GAMMA)` by each logit. A complex step is exact to rounding, and assumes no theorem."""
        nudged = np.exp(self.logits + 1j * _COMPLEX_STEP * np.eye(self.logits.size).reshape(-1, *self.logits.shape))
        slopes = np.array([function(each / each.sum(1, keepdims=True), GAMMA).imag for each in nudged])
        return slopes.reshape(*self.logits.shape, *slopes.shape[1:]) / _COMPLEX_STEP

    def teach(self, state_weights: np.ndarray, f: np.ndarray, rho: float = 1.0) -> np.ndarray:
        """q[state, action], normalised over the whole table."""
        return se.teacher(_log(state_weights[:, None] * self.policy), f, rho, rho, axis=None)

    def student_gradient(self, q: np.ndarray) -> np.ndarray:
        """E_q[∇log p], as the student computes it."""
        n_states, n_actions = self.logits.shape
        table = torch.nn.Linear(n_states, n_actions, bias=False, device="meta")
        table.weight = torch.nn.Parameter(torch.tensor(self.logits.T.copy()))
        model = Model(table, np.random.default_rng(0), Threads())
        states, actions = np.divmod(np.arange(q.size), n_actions)
        batch = Batch(np.eye(n_states)[states], actions.astype(np.float32)[:, None], np.zeros(q.size), timestep=0)
        student = Student(model, Actions(Discrete(n_actions)), Settings(n_epochs=1, batch_size=q.size, ent_coef=0.0))
        student.fit([Lesson(batch, q.ravel(), own_samples=False)])
        return -model.gradient.reshape(n_actions, n_states).T


def policy_gradient() -> Iterator[Check]:
    for env_id in "SE/RandomMDP-v0", "SE/Chain-v0":
        table = Table(mdp_of(env_id))
        q = table.teach(table.mdp.start, _log(table.q_values))
        # E_q[∇log Q] = Σ q ∇Q / Q, over the pairs that have any weight.
        through_q = table.derivative(table.mdp.q_values)[:, :, q > 0] @ (q[q > 0] / table.q_values[q > 0])
        expected = table.true_gradient / table.mdp.expected_return(table.policy, GAMMA)
        error = relative_error(table.student_gradient(q) + through_q, expected)
        yield match(f"exact, start states: {env_id}", _REFERENCE, error, TOLERANCE)
    for env_id in "SE/RandomMDP-v0", "SE/Chain-v0", "SE/Grid-v0":
        table = Table(mdp_of(env_id))
        # The grid's returns are negative, so its estimate is shifted.
        shifted = table.q_values - 2 * min(table.q_values.min(), 0)
        normaliser = table.occupancy @ (table.policy * shifted).sum(1)
        gradient = table.student_gradient(table.teach(table.occupancy, _log(shifted)))
        error = relative_error(gradient, table.true_gradient / normaliser)
        yield match(f"exact, occupancy: {env_id}", _REFERENCE, error, TOLERANCE)


def exponential_teacher() -> Check:
    env_id, rhos = "SE/RandomMDP-v0", (10.0, 100.0, 1000.0, 10000.0)
    table = Table(mdp_of(env_id))
    expected = table.true_gradient / table.occupancy.sum()
    distances = [
        relative_error(rho * table.student_gradient(table.teach(table.occupancy, table.q_values, rho)), expected)
        for rho in rhos
    ]
    return falls_as_inverse(env_id, _REFERENCE, rhos, distances)


def controls() -> Iterator[Check]:
    table = Table(mdp_of("SE/Chain-v0"))
    live = ~table.mdp.terminal
    per_state = np.zeros_like(table.policy)
    per_state[live] = se.teacher(np.log(table.policy[live]), np.log(table.q_values[live]), axis=-1)
    gradient = table.student_gradient(table.occupancy[:, None] * per_state)
    yield control("per-state normalisation, SE/Chain-v0", _REFERENCE, gradient, table.true_gradient)

    # With the average reward taken off, Q has both signs.
    table = Table(mdp_of("SE/RandomMDP-v0"))
    average = (1 - GAMMA) * table.mdp.expected_return(table.policy, GAMMA)
    table = Table(dataclasses.replace(table.mdp, rewards=table.mdp.rewards - average))
    gradient = table.student_gradient(table.teach(table.occupancy, _log(np.maximum(table.q_values, 0))))
    yield control("clipped Q, SE/RandomMDP-v0", _REFERENCE, gradient, table.true_gradient)


def mdp_of(env_id: str, **settings: Any) -> FiniteMDP:
    return gym.make(env_id, **settings).get_wrapper_attr("mdp")


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)
