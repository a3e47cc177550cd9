import numpy as np
import pytest

import se_rl as se
from se_agents import PolicyGradient
from se_rl.batch import Batch
from se_rl.experiences.protocol import score_of
from toys import Bandit, PrefersLeft, batches_of, chance_of, weights_of


class Given(se.Experience):
    def __init__(self, function):
        self.function = function

    def score(self, batch):
        return self.function(batch)


def two_arms():
    return Bandit(lambda rng: 0, lambda rng: 1)


def teachers_weights(agent, batch):
    return agent.loop.weigh(batch, score_of(agent.experience, batch))


def test_a_users_experience_is_learned():
    assert chance_of(se.Agent(two_arms, PrefersLeft(), seed=0).learn(20_000), 0, action=0) > 0.9


def test_log_q_weighs_by_the_shifted_advantage_with_its_sign():
    agent = PolicyGradient(lambda: Bandit(lambda rng: -100 * (rng.random() < 0.02)), gamma=0, seed=0)
    (batch,) = batches_of(agent)
    shifted = 1 + (batch.reward - batch.reward.mean()) / batch.reward.std(ddof=1) / 4
    assert shifted.min() < 0
    q = teachers_weights(agent, batch)
    np.testing.assert_allclose(q / q.sum(), shifted / shifted.sum())


def test_added_scores_multiply_the_teachers():
    agent = se.Agent(two_arms, se.LogQ() + 0.5 * PrefersLeft() - PrefersLeft() * np.float64(2), seed=0)
    (batch,) = batches_of(agent)
    z = (batch.reward - batch.reward.mean()) / batch.reward.std(ddof=1)
    expected = (1 + z / 4) * np.exp(-1.5 * (batch.action == 0))
    np.testing.assert_allclose(teachers_weights(agent, batch), expected / expected.sum())


@pytest.mark.parametrize("wrap", [se.LogQ, se.Q])
@pytest.mark.parametrize(("weight", "best"), [(0.5, 1), (2, 0)])
def test_streams_add_in_the_units_of_their_rewards(wrap, weight, best):
    reward = sum([se.Reward(), weight * se.Reward(lambda obs, action: action == 0)])
    assert chance_of(se.Agent(two_arms, wrap(reward), seed=0).learn(20_000), 0, best) > 0.9


def test_a_stream_of_the_same_rewards_has_the_same_values():
    reward = se.Reward() - se.Reward(lambda obs, action: np.ones(len(obs)))
    agent = se.Agent("CartPole-v1", se.LogQ(reward), learning_rate=0, critic_learning_rate=3e-3, seed=0)
    batch = batches_of(agent, 60)[-1]
    theirs, ours = (term.advantage(batch) for term in agent.experience.reward.terms)
    assert np.corrcoef(theirs, ours)[0, 1] > 0.95


def test_alpha_above_beta_is_an_entropy_bonus():
    # The fixed point of p ← (p^β exp f)^(1/α) is p ∝ exp(f / (α − β)).
    agent = se.Agent(two_arms, PrefersLeft(), alpha=2, beta=1, ent_coef=0, seed=0).learn(20_000)
    # Weights of unit spread always take a full step, so the policy circles the fixed point.
    chance = np.mean([batch.action == 0 for batch in batches_of(agent, 60)])
    assert chance == pytest.approx(np.e / (1 + np.e), abs=0.03)


def test_samples_that_are_not_the_policys_own_are_fitted_and_not_centred():
    agent = se.Agent(two_arms, Given(lambda batch: np.zeros(len(batch))), ent_coef=0, seed=0)
    data = Batch(np.ones((100, 1), np.float32), np.float32(np.arange(100) < 80)[:, None], np.zeros(100), 0)
    for _ in range(30):
        agent.loop.update(data)
    assert chance_of(agent, 0, action=1) == pytest.approx(0.8, abs=0.03)


def test_one_experience_serves_many_agents():
    shared = se.LogQ()
    first, second = (se.Agent("CartPole-v1", shared, seed=0) for _ in range(2))
    np.testing.assert_array_equal(weights_of(first.learn(1024)), weights_of(second.learn(1024)))


def test_equal_scores_teach_nothing():
    agent = se.Agent("CartPole-v1", Given(lambda batch: np.full(len(batch), 7.3)), ent_coef=0, seed=0)
    before = weights_of(agent)
    np.testing.assert_array_equal(weights_of(agent.learn(1024)), before)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: se.LogQ() + np.zeros(3), "Raw data"),
        (lambda: se.LogQ() + se.Reward(), "Wrap a reward stream"),
        (lambda: se.Reward() + se.LogQ(), "Streams add inside"),
        (lambda: se.Reward(), "Wrap a reward stream"),
        (lambda: se.LogQ, "Call it"),
        (lambda: se.Reward(3), "function of"),
        (lambda: np.nan * se.LogQ(), "weight must be a finite"),
        (lambda: Given(lambda batch: 1.0), "one for each row"),
        (lambda: Given(lambda batch: np.full(len(batch), np.nan)), "gave nan at step 1"),
        (lambda: -Given(lambda batch: np.full(len(batch), -np.inf)), "negative weight"),
        (lambda: se.LogQ(se.Reward(lambda obs, action: obs)), "one for each row"),
    ],
)
def test_mistakes_name_their_cause(make, cause):
    with pytest.raises(se.UsageError, match=cause):
        se.Agent("CartPole-v1", make()).learn(1)


def test_users_code_cannot_change_what_others_read():
    with pytest.raises(ValueError, match="read-only"):
        se.Agent("CartPole-v1", Given(lambda batch: batch.reward.fill(0)) + se.LogQ()).learn(1)
    with pytest.raises(ValueError, match="read-only"):
        PolicyGradient("CartPole-v1").learn(1, lambda _, batch: batch.features.fill(0))
