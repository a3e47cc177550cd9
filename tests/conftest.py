import multiprocessing
import os
import signal

import gymnasium as gym
import pytest
from hypothesis import settings

os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"

# Older releases of Gymnasium have these under other versions.
for newer, older in {"Taxi-v4": "Taxi-v3", "CliffWalking-v1": "CliffWalking-v0"}.items():
    if newer not in gym.registry:
        gym.register(newer, gym.spec(older).entry_point, max_episode_steps=gym.spec(older).max_episode_steps)

# Or each worker process would import torch anew.
multiprocessing.set_forkserver_preload(["se_agents"])

# A shell starts a background job with Ctrl-C ignored, and `nohup` does that for SIGHUP.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# No deadline: a first example may have to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def registry():
    """Gymnasium's registry, put back afterwards."""
    before = dict(gym.registry)
    yield gym.registry
    gym.registry.clear()
    gym.registry.update(before)
