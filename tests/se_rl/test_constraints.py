import gymnasium as gym
import numpy as np
import pytest
import torch

import se_rl as se
from se_agents import ConstrainedPolicyGradient, PolicyGradient
from toys import Bandit, Counter, chance_of, weights_of


def two_arms():
    return Bandit(lambda rng: 0, lambda rng: 1)


def pulls_the_second(obs, action):
    return 2.0 * action


@pytest.mark.parametrize(
    ("budget", "slack_price", "chance", "multiplier"),
    [(0.6, None, 0.3, 0.5), (0.6, 5, 0.3, 0.5), (0.6, 0.25, 1, 0.25), (3, None, 1, 0), (0, None, 0, None)],
)
def test_the_policy_and_lambda_are_the_linear_programs(budget, slack_price, chance, multiplier):
    agent = ConstrainedPolicyGradient(two_arms, cost=pulls_the_second, budget=budget, slack_price=slack_price, seed=0)
    multipliers = [agent.learn(1).log["lambda of Constraint(pulls_the_second)"] for _ in range(80)]
    assert chance_of(agent, 0, 1) == pytest.approx(chance, abs=0.04)
    if multiplier is not None:
        assert np.mean(multipliers[-30:]) == pytest.approx(multiplier, abs=0.1)


def test_it_keeps_the_budget_that_the_free_agent_breaks():
    def totals(agent):
        policy = agent.learn(100_000).policy(torch.eye(16)).double().softmax(1).detach().numpy()
        return gym.make("SE/Hazard-v0", size=4).unwrapped.mdp.episode_totals(policy, 200)

    def envs():
        return gym.make_vec("SE/Hazard-v0", 8, size=4)

    assert totals(ConstrainedPolicyGradient(envs(), budget=1, seed=700)) == pytest.approx((0.5, 1), rel=0.1)
    assert totals(PolicyGradient(envs(), seed=700)) == pytest.approx((0.75, 2), rel=0.1)


def test_an_episodes_cost_is_summed_across_batches():
    agent = ConstrainedPolicyGradient(lambda: Counter(50), cost=lambda obs, _: obs[:, 0], budget=0, n_steps=16)
    assert agent.learn(1024).log["episode cost of Constraint(<lambda>)"] == sum(range(50))


def test_it_binds_where_episodes_never_end():
    agent = ConstrainedPolicyGradient(lambda: Counter(10**6), cost=pulls_the_second, budget=10, seed=0)
    assert chance_of(agent.learn(20_000), [500], 1) < 0.2


def test_the_units_of_reward_and_cost_do_not_matter():
    def trained(reward_unit, cost_unit):
        constraint = se.Constraint(lambda obs, action: cost_unit * action, budget=cost_unit)
        reward = se.Reward(lambda obs, _: np.full(len(obs), reward_unit)) + constraint
        return weights_of(se.Agent("CartPole-v1", se.LogQ(reward), seed=0).learn(2048))

    np.testing.assert_allclose(trained(2.0**-20, 2.0**10), trained(1, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "reward", "cause"),
    [
        ("CartPole-v1", se.Reward() + se.Constraint(budget=1), r"info\['cost'\]"),
        ("FrozenLake-v1", se.Constraint(budget=1), r"info\['cost'\]"),
        ("SE/Hazard-v0", se.Reward() - se.Constraint(budget=1), "it subtracts itself"),
    ],
)
def test_mistakes_name_their_cause(env, reward, cause):
    with pytest.raises(se.UsageError, match=cause):
        se.Agent(env, se.LogQ(reward)).learn(1)
