"""One objective for each kind of experience."""

import numpy as np

import se_rl as se
from se_rl.layout import first_array
from se_rl.rollouts.opening import one_env


def cost(obs, action):
    return np.abs(action).reshape(len(action), -1).sum(1)


def objectives(env):
    env = one_env(env)
    space = env.action_space

    def expert(obs):
        return np.ones((len(first_array(obs)), *space.shape))

    shown = se.Demonstrations.record(expert, env, 4)
    fading = se.Schedule(1, 0.1, 500)
    return {
        **{
            name: se.LogQ(se.Reward() + fading * se.Intrinsic(name))
            for name in ("counts", "rnd", "curiosity", "elliptical")
        },
        "cloning": shown,
        "guided": se.mix(se.Q(), fading * shown),
        "adversarial": se.LogQ(se.Discriminator(shown)),
        "own dagger": se.Demonstrations(*shown.recording, expert=expert),
        "own everything": se.mix(
            se.LogQ(se.Reward(cost) + se.Intrinsic() + se.Constraint(cost, budget=1) + se.Reward())
            + se.Rule(cost, soft=True),
            se.Mimic(expert),
        ),
    }
