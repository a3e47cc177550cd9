"""Our agents' updates against Stable-Baselines3's, on the batches that it collects."""

import copy
from collections.abc import Iterator

from stable_baselines3 import A2C, PPO

from se_agents import PolicyGradient, RLAsInference
from se_rl.experiences.protocol import score_of
from se_rl.lessons import Lesson
from se_runs.verify.check import Check, control, direction_error, falls_as_inverse, match, relative_error
from se_runs.verify.reference import Reference, batch_for, models_of

SAME_BATCH_TOLERANCE, LOCK_STEP_TOLERANCE = 1e-5, 1e-4
LOCK_STEP_UPDATES = 100
PATHS = ("compiled", "torch")

# The fourth rollout of 128 steps meets the time limits at 400 and 500, and no weight is at its first value by then.
_N_STEPS, _WARM_UPDATES = 128, 3
_LOCK_STEP_N_STEPS = 16


def same_batch(env_id: str) -> Iterator[Check]:
    """The error is the worse of the actor's and the critic's."""
    for algorithm, name in (A2C, "SB3 A2C.train()"), (PPO, "SB3 PPO, first step"):
        reference = _warm(algorithm, env_id)
        agents = [reference.follower(PolicyGradient, backend=path) for path in PATHS]
        steps = reference.update()
        for agent in agents:
            agent.loop.update(batch_for(agent, steps))
            gradients = [model.gradient for model in models_of(agent)]
            error = max(map(relative_error, gradients, reference.gradients, strict=True))
            yield match(f"same batch: {env_id}, {agent.model_path}", name, error, SAME_BATCH_TOLERANCE)


def lock_step(env_id: str) -> Iterator[Check]:
    """The error is relative to how far the weights moved, since the shared start would flatter it."""
    reference = Reference(A2C, env_id, _LOCK_STEP_N_STEPS)
    agents, starts = [reference.follower(PolicyGradient, backend=path) for path in PATHS], reference.weights()
    for _ in range(LOCK_STEP_UPDATES):
        steps = reference.update()
        for agent in agents:
            agent.loop.update(batch_for(agent, steps))
    for agent in agents:
        error = max(
            relative_error(model.parameters.weights.numpy() - start, end - start)
            for model, start, end in zip(models_of(agent), starts, reference.weights(), strict=True)
        )
        name = f"lock step, {LOCK_STEP_UPDATES} updates: {env_id}, {agent.model_path}"
        yield match(name, "SB3 A2C", error, LOCK_STEP_TOLERANCE)


def exponential_teacher(env_id: str) -> Iterator[Check]:
    rhos = (10.0, 40.0, 160.0)
    reference = Reference(A2C, env_id, _N_STEPS)
    agents = [reference.follower(RLAsInference, backend=path) for path in PATHS]
    # Until its expectation has learned something, the agent follows the policy gradient at any ρ.
    for _ in range(4 * _WARM_UPDATES):
        steps = reference.update()
        for agent in agents:
            agent.loop.update(batch_for(agent, steps))
            reference.lend_weights(agent)
    steps = reference.update()
    for agent in agents:
        distances = []
        for rho in rhos:
            loop = copy.deepcopy(agent.loop)
            loop.alpha = loop.beta = rho
            loop.update(batch_for(agent, steps))
            distances.append(direction_error(loop.student.model.gradient, reference.gradients[0]))
        yield falls_as_inverse(f"{env_id}, {agent.model_path}", "SB3 A2C.train()", rhos, distances)


def without_centring(env_id: str) -> Iterator[Check]:
    reference = _warm(A2C, env_id)
    agents = [reference.follower(PolicyGradient, backend=path) for path in PATHS]
    steps = reference.update()
    for agent in agents:
        loop, batch = agent.loop, batch_for(agent, steps)
        loop.student.fit([Lesson(batch, loop.weigh(batch, score_of(loop.experience, batch)), own_samples=False)])
        name = f"no centring, {env_id}, {agent.model_path}"
        yield control(name, "SB3 A2C.train()", agent.actor.model.gradient, reference.gradients[0])


def _warm(algorithm: type[A2C | PPO], env_id: str) -> Reference:
    reference = Reference(algorithm, env_id, _N_STEPS)
    for _ in range(_WARM_UPDATES):
        reference.update()
    return reference
