"""f = log(Q + Q_in): `IntrinsicReward`'s own score and teacher, with exact critics, on each transition of an MDP."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from se_agents import IntrinsicReward
from se_rl.batch import Steps
from se_rl.experiences.intrinsic import OPTIMISM
from se_rl.experiences.protocol import score_of
from se_runs.verify.check import Check, control, direction_error, match
from se_runs.verify.exact import GAMMA, TOLERANCE, Table, mdp_of

ENV_ID = "SE/RandomMDP-v0"
_WEIGHT = 0.01
"""At which the two terms are of a size, so that a mistake in either shows."""


def intrinsic_row() -> Iterator[Check]:
    table = Table(mdp_of(ENV_ID))
    mdp = table.mdp

    gradient, bonus = _students_gradient(table, GAMMA)
    both = Table(dataclasses.replace(mdp, rewards=mdp.rewards + bonus))
    reference = "true gradient of J + J_in"
    yield match(f"exact, intrinsic: {ENV_ID}", reference, direction_error(gradient, both.true_gradient), TOLERANCE)

    q_in = _paying(table, bonus).q_values(table.policy, GAMMA)
    outside = table.student_gradient(table.teach(table.occupancy, np.log(table.q_values) + np.log(q_in)))
    yield control(f"log Q + log Q_in, {ENV_ID}", reference, outside, both.true_gradient)

    # With two discounts the update is no objective's gradient, but still the policy's slope through Q + Q_in.
    gradient, bonus = _students_gradient(table, 0.5)
    summed = table.q_values + _paying(table, bonus).q_values(table.policy, 0.5)
    expected = table.derivative(lambda policy, _: table.occupancy @ (policy * summed).sum(1))
    name, reference = f"exact, intrinsic with its own discount: {ENV_ID}", "true gradient of E[Q + Q_in]"
    yield match(name, reference, direction_error(gradient, expected), TOLERANCE)


def _students_gradient(table: Table, intrinsic_gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the bonus for arriving in each state, in units of reward."""
    mdp = table.mdp
    settings: dict[str, Any] = {"gamma": GAMMA, "n_envs": 1, "n_steps": mdp.transitions.size}
    agent: Any = IntrinsicReward(ENV_ID, intrinsic_weight=_WEIGHT, intrinsic_gamma=intrinsic_gamma, **settings)
    reward, intrinsic = agent.experience.reward.terms
    earlier_visits = np.arange(len(mdp.start)) ** 2
    intrinsic.bonus.state()["counts"][:] = earlier_visits
    bonus = 1 / (earlier_visits + mdp.transitions[..., 0].size)
    values = mdp.values(table.policy, GAMMA)
    # What a critic that had caught up would say, since the bonus comes with a potential.
    intrinsic_values = _paying(table, bonus).values(table.policy, intrinsic_gamma) - OPTIMISM * bonus
    reward.value, intrinsic.value = (lambda one_hot: one_hot @ values), (lambda one_hot: one_hot @ intrinsic_values)

    x, y, arrival = np.indices(mdp.transitions.shape).reshape(3, -1)
    zeros, cut = np.zeros(len(x)), np.ones(len(x), np.bool_)
    steps = Steps(x, y[:, None].astype(np.float32), zeros, y, mdp.rewards.flatten(), arrival, ~cut, cut, 0 * x)
    batch = agent.source.batch_of(steps, 0)
    weights = agent.loop.weigh(batch, score_of(agent.experience, batch)).reshape(mdp.transitions.shape)
    # Each transition is listed once, where a rollout would draw it with this chance.
    q = table.occupancy[:, None] * table.policy * (mdp.transitions * weights).sum(2)
    return table.student_gradient(q / q.sum()), _WEIGHT * intrinsic.scale * bonus


def _paying(table: Table, arrival_rewards: np.ndarray) -> Any:
    return dataclasses.replace(table.mdp, rewards=np.broadcast_to(arrival_rewards, table.mdp.rewards.shape))
