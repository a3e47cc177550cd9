import collections

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import se_rl as se
from se_agents import IntrinsicReward, PolicyGradient
from se_rl.experiences.intrinsic import along_time, default_bonus
from se_rl.layout import Layout
from se_runs.evaluation import play
from toys import Counter, batches_of, weights_of


def recorded(bonus_class, env, count=3, **settings):
    """Each batch with its bonuses."""
    seen = []

    class Recording(bonus_class):
        def bonus(self, batch):
            embedded = self.embedding(batch.next_obs) if hasattr(self, "embedding") else None
            seen.append((batch, super().bonus(batch), embedded))
            return seen[-1][1]

    IntrinsicReward(env, bonus=Recording(), seed=0, **settings).learn(count * 1024)
    return seen


@pytest.mark.parametrize(
    ("env_id", "cell"),
    [("SE/Grid-v0", int), ("Pendulum-v1", lambda obs: tuple(np.floor(obs / np.array([0.1, 0.1, 0.8]))))],
)
def test_counts_are_a_dictionarys(env_id, cell):
    counts = collections.Counter()
    for batch, bonuses, _ in recorded(se.VisitCounts, env_id):
        counts.update(map(cell, batch.next_obs))
        # Two cells may share a slot of the hash table.
        assert np.mean(bonuses == [1 / counts[cell(obs)] for obs in batch.next_obs]) > 0.98


def test_the_elliptical_bonus_follows_each_copys_episode_across_batches():
    covariances = {}
    for batch, bonuses, embedded in recorded(se.Elliptical, "CartPole-v1", 2):
        for row, (copy, phi) in enumerate(zip(batch.env_index, np.float64(embedded), strict=True)):
            covariance = covariances.get(copy, 0.1 * np.eye(len(phi)))
            assert bonuses[row] == pytest.approx(phi @ np.linalg.solve(covariance, phi))
            covariances[copy] = covariance + np.outer(phi, phi)
            if batch.terminated[row] or batch.truncated[row]:
                del covariances[copy]


@pytest.mark.parametrize("bonus_class", [se.RandomDistillation, se.ForwardModel])
def test_a_learned_bonus_is_higher_where_the_agent_has_been_less(bonus_class):
    *earlier, (batch, bonuses, _) = recorded(
        bonus_class, gym.make_vec("SE/DeepSea-v0", 8), 12, intrinsic_weight=0, learning_rate=1e-3, clip_range=1e-9
    )
    visits = np.bincount(np.concatenate([each.next_obs for each, *_ in earlier]), minlength=56)[batch.next_obs]
    assert bonuses[visits < np.quantile(visits, 0.1)].mean() > 1.5 * bonuses[visits > np.median(visits)].mean()


def test_the_embedding_learns_to_ignore_what_actions_do_not_change():
    noisy = spaces.Box(-9, 9, (2,))
    rng = np.random.default_rng(0)

    def make():
        env = gym.make("SE/Chain-v0", size=5, slip=0)
        return gym.wrappers.TransformObservation(env, lambda obs: np.float32([obs, rng.normal()]), noisy)

    def sensitivity(agent):
        moved = agent.experience.reward.terms[1].bonus.embedding(np.float32([[1, -1], [3, -1], [1, 1]]))
        return np.linalg.norm(moved[2] - moved[0]) / np.linalg.norm(moved[1] - moved[0])

    agent = IntrinsicReward(make, bonus="curiosity", seed=0).learn(1)
    assert sensitivity(agent) > 2 * sensitivity(agent.learn(20_000))


def test_statistics_run_along_time_for_each_copy():
    bonuses, carried = np.array([1.0, 10, 2, 20, 4, 40]), np.zeros((2, 2))
    first = np.array([1, 1, 0, 0, 0, 1], bool)
    halves = [
        along_time(bonuses[rows], np.arange(6)[rows] % 2, first[rows], 0.5, carried) for rows in ([0, 1], [2, 3, 4, 5])
    ]
    np.testing.assert_array_equal(np.hstack(halves), [[1, 10, 2.5, 25, 5.25, 52.5], [0, 0, 1, 10, 2, 0]])


def test_returns_and_values_are_extrinsic_only():
    agent = IntrinsicReward(Counter, gamma=0.5, seed=0).learn(20_000)
    assert {episode.total_reward for episode in agent.recent_episodes} == {3}
    assert agent.value([0]) == pytest.approx(1.75, rel=0.02)
    assert batches_of(agent)[0].reward.tolist() == [1] * 1024


def test_the_default_bonus_suits_the_space():
    counted = spaces.Discrete(9), spaces.Box(0, 7, (3,), np.int64)
    others = spaces.Box(0, 1, (2,)), spaces.Box(0, 255, (8, 8), np.uint8)
    assert [type(default_bonus(Layout(space))) for space in counted + others] == [se.VisitCounts] * 2 + [
        se.RandomDistillation
    ] * 2


@pytest.mark.parametrize("seed", [700, 701])
def test_it_finds_the_treasure_that_reward_alone_misses(seed):
    def greedy(agent_class):
        agent = agent_class(gym.make_vec("SE/DeepSea-v0", 8, size=14, mapping_seed=seed), seed=seed).learn(60_000)
        return play(agent, gym.make("SE/DeepSea-v0", size=14, mapping_seed=seed), 1, 0)[0]

    assert greedy(PolicyGradient) <= 0 < greedy(IntrinsicReward)


@pytest.mark.parametrize("bonus", ["counts", "rnd", "curiosity", "elliptical"])
def test_each_bonus_reaches_mountain_cars_flag(bonus):
    agent = IntrinsicReward("MountainCar-v0", bonus=bonus, seed=700).learn(50_000)
    assert np.median([episode.total_reward for episode in agent.recent_episodes]) > -200


def test_the_unit_of_reward_does_not_matter():
    def trained(scale):
        reward = se.Reward(lambda obs, action: -scale * action) + se.Intrinsic()
        return weights_of(se.Agent("CartPole-v1", se.LogQ(reward), seed=0).learn(2048))

    np.testing.assert_allclose(trained(2.0**-20), trained(2.0**20), atol=1e-5)


def test_mistakes_name_their_cause():
    for keywords, cause in (
        ({"bonus": "count"}, "names are counts"),
        ({"bonus": abs}, "se.Bonus"),
        ({"intrinsic_gamma": 1}, "below 1"),
    ):
        with pytest.raises(se.UsageError, match=cause):
            IntrinsicReward("CartPole-v1", **keywords)
