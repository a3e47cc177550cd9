"""`n_processes` changes where the copies are stepped, and nothing else."""

import copy
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium import spaces

import se_rl as se
from se_agents import ConstrainedPolicyGradient, EvolutionStrategies, PolicyGradient, SoftQ
from toys import Walk, assert_same, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
HOME = os.getpid()
SETTINGS = {"n_envs": 5, "n_steps": 20, "seed": 0}


class Faulty(Walk):
    """In a worker, it calls `fault` at each step for as long as the file `switch` exists."""

    def __init__(self, switch, fault, home):
        super().__init__()
        self.switch, self.fault, self.home = switch, fault, home

    def step(self, action):
        if os.getpid() != self.home and self.switch.exists():
            return self.fault()
        return super().step(action)


class Masked(Walk):
    """Only some copies, and only later on, say what they allow."""

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"action_mask": np.int8([0, 1])} if self.np_random_seed % 2 and self._time > 2 else {}


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.filterwarnings("ignore:builtin type")
@pytest.mark.parametrize("n_processes", [2, 3, 9])
@pytest.mark.parametrize(
    ("agent_class", "env", "settings"),
    [
        (PolicyGradient, lambda: Walk(nested=True, reuses=True), {"recurrent": True}),
        (PolicyGradient, lambda: Walk(action_space=spaces.Box(-1, 1, (2,))), {}),
        (PolicyGradient, Masked, {}),
        (PolicyGradient, "LunarLander-v3", {}),
        (PolicyGradient, lambda: gym.make("SE/Catch-v0"), {}),
        (ConstrainedPolicyGradient, lambda: gym.make("SE/Hazard-v0"), {"budget": 1}),
        (SoftQ, Walk, {"n_steps": 2, "learning_starts": 50, "gradient_steps": 1}),
        (EvolutionStrategies, Walk, {"population": 4}),
    ],
)
def test_an_agent_learns_what_it_would_in_one_process(agent_class, env, settings, n_processes):
    settings = SETTINGS | settings
    alone, split = (agent_class(env, n_processes=count, **settings).learn(200).learn(300) for count in (1, n_processes))
    assert f"in {min(n_processes, 5)} processes" in repr(split)
    split.close()
    assert_same(split, alone)
    assert split.recent_episodes == alone.recent_episodes


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: 1 / 0, RuntimeError, "(?s)in step.*ZeroDivisionError"),
        (lambda: (1, 2, 3, 4), se.UsageError, r"step\(\) must return.*before step 101"),
        (lambda: os._exit(3), ChildProcessError, "died, with code 3"),
        (lambda: (os.kill(HOME, signal.SIGINT), signal.pause()), KeyboardInterrupt, None),
    ],
)
def test_a_fault_in_a_worker_is_raised_and_learning_can_go_on(tmp_path, fault, kind, message):
    switch = tmp_path / "switch"
    agent = PolicyGradient(lambda: Faulty(switch, fault, HOME), n_processes=2, **SETTINGS).learn(100)
    before = weights_of(agent)
    switch.touch()
    with pytest.raises(kind, match=message):
        agent.learn(100)
    np.testing.assert_array_equal(weights_of(agent), before)
    switch.unlink()
    assert agent.learn(100).num_timesteps == 200
    agent.close()


def test_a_copy_and_a_fork_begin_new_episodes_and_leave_the_original_alone():
    alone, split = (PolicyGradient(Walk, n_processes=count, **SETTINGS).learn(100) for count in (1, 2))
    firsts, twin = [], copy.deepcopy(split)
    twin.learn(100, lambda _, batch: firsts.append(batch.first[:5].all())).close()
    fork = multiprocessing.get_context("fork").Process(target=lambda: split.learn(100).close())
    fork.start()
    fork.join()
    assert (firsts, fork.exitcode) == ([True], 0)
    assert_same(split.learn(100), alone.learn(100))
    split.close()


def test_the_number_belongs_to_the_machine_and_not_to_the_checkpoint(tmp_path):
    PolicyGradient(Walk, n_processes=2, **SETTINGS).save(tmp_path / "a.se")
    alone, split = se.load(tmp_path / "a.se", Walk), se.load(tmp_path / "a.se", Walk, n_processes=3)
    assert ("processes" in repr(alone), "in 3 processes" in repr(split)) == (False, True)
    assert_same(split.learn(100), alone.learn(100))
    split.close()


def test_an_environment_object_cannot_be_shared_out():
    with pytest.raises(se.UsageError, match="Pass an id or a function"):
        PolicyGradient(Walk(), n_processes=2)


def test_each_copy_is_made_and_closed_once_where_it_is_stepped(tmp_path):
    class Noting(Walk):
        def __init__(self):
            super().__init__()
            self.file = tempfile.NamedTemporaryFile("w", dir=tmp_path, delete=False)  # noqa: SIM115
            self.file.write(f"{os.getpid()} ")

        def close(self):
            self.file.write(str(os.getpid()))
            self.file.close()

    PolicyGradient(Noting, n_processes=2, **SETTINGS).learn(1).close()
    made, closed = zip(*(path.read_text().split() for path in tmp_path.iterdir()), strict=True)
    assert (made, len(made), made.count(str(HOME))) == (closed, 5, 3)


def test_an_id_reaches_workers_that_never_registered_it(registry):
    gym.register("Late-v0", Walk, max_episode_steps=3)
    alone, split = (PolicyGradient("Late-v0", n_processes=count, **SETTINGS).learn(100) for count in (1, 2))
    split.close()
    assert_same(split, alone)


def stepped_by():
    return repr(PolicyGradient(Walk, n_processes=2, **SETTINGS).learn(1))


def test_inside_a_worker_of_a_pool_one_process_does_it_all():
    with multiprocessing.get_context("fork").Pool(1) as pool, joblib.externals.loky.ProcessPoolExecutor(1) as loky:
        answers = pool.apply(stepped_by), loky.submit(lambda: repr(PolicyGradient("Taxi-v4", n_processes=2))).result()
    assert all("stepped from Python; " in answer for answer in answers)


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (script := tmp_path / "train.py").write_text("""
import multiprocessing, se_agents
multiprocessing.set_start_method("forkserver", force=True)
se_agents.PolicyGradient("Taxi-v4", n_processes=2).learn(1)
""")
    last_line = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "ChildProcessError" in last_line and '__name__ == "__main__"' in last_line


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_have_the_functions_changes_and_end_when_their_parent_is_killed(method):
    script = f"""
import multiprocessing, os, gymnasium, se_agents
multiprocessing.set_start_method({method!r})
def on_the_moon():
    env = gymnasium.make("LunarLander-v3")
    env.unwrapped.gravity = -1.6  # Which pickling the environment would lose.
    return env
agents = [se_agents.PolicyGradient(on_the_moon, n_processes=count, seed=0).learn(2048) for count in (1, 3)]
print(agents[0].recent_episodes == agents[1].recent_episodes, len(multiprocessing.active_children()), flush=True)
os.kill(os.getpid(), 9)
"""
    # The output ends only when all that share it have.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True 2\n"
