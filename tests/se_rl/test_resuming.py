"""Stopping and going on."""

import resource
import signal

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import se_rl as se
from se_agents import PolicyGradient, RLAsInference
from se_rl.state import snapshot
from se_rl.student import Student
from toys import batches_of


@settings(max_examples=25)
@given(
    st.sampled_from([PolicyGradient, RLAsInference]),
    st.sampled_from(["CartPole-v1", "Pendulum-v1", "SE/Chain-v0", "SE/KeyDoor-v0", "SE/Catch-v0"]),
    st.fixed_dictionaries(
        {"n_envs": st.integers(1, 5), "n_steps": st.integers(2, 90), "recurrent": st.sampled_from([0, 4])}
    ),
    st.integers(0, 3),
)
def test_a_compiled_environment_goes_on_as_if_it_had_not_stopped(tmp_path_factory, make, env_id, sizes, n_updates):
    path, size = tmp_path_factory.getbasetemp() / "resumed.se", sizes["n_envs"] * sizes["n_steps"]
    make(env_id, seed=1, n_epochs=2, **sizes).learn(n_updates * size).save(path)
    resumed, whole = se.load(path, env=env_id).learn(3 * size), make(env_id, seed=1, n_epochs=2, **sizes)
    whole.learn((n_updates + 3) * size)
    np.testing.assert_equal(*(snapshot(agent.state() | agent.running_state()) for agent in (resumed, whole)))
    assert resumed.recent_episodes == whole.recent_episodes


@pytest.mark.parametrize(
    ("env", "keywords", "goes_on"),
    [
        ("SE/Pendulum-v1", {}, True),
        (gym.make_vec("SE/Pendulum-v1", 8), {}, True),
        (gym.make_vec("SE/Pendulum-v1", 8, g=2.0), {}, False),
        (lambda: gym.make("Pendulum-v1"), {}, False),
        ("Pendulum-v1", {"n_envs": 4}, False),
        ("Pendulum-v1", {"seed": 5}, False),
    ],
)
def test_any_other_environment_starts_new_episodes(tmp_path, env, keywords, goes_on):
    PolicyGradient("Pendulum-v1", seed=0).learn(1024).save(tmp_path / "a.se")
    agent = se.load(tmp_path / "a.se", env, **keywords)
    (batch,) = batches_of(agent)
    assert batch.first[: agent.n_envs].tolist() == [not goes_on] * agent.n_envs
    assert {episode.length for episode in batch.episodes} <= {200}


def test_ctrl_c_in_a_script_leaves_a_state_that_the_run_passed_through(tmp_path, monkeypatch):
    whole, fit, presses = PolicyGradient("CartPole-v1", seed=0).learn(4096), Student.fit, {1024: 1, 3072: 2}

    def interrupted(self, lessons):
        for _ in range(presses.pop(lessons[0].batch.timestep, 0)):
            signal.raise_signal(signal.SIGINT)
        fit(self, lessons)

    monkeypatch.setattr(Student, "fit", interrupted)
    PolicyGradient("CartPole-v1", seed=0).save(path := tmp_path / "a.se")
    for _ in range(2):  # The second time it stops in mid-update, which must not be saved.
        with pytest.raises(KeyboardInterrupt):
            se.load(path, "CartPole-v1").learn(10**6, se.CheckpointCallback(path))
        assert se.load(path).num_timesteps == 2048
    np.testing.assert_equal(snapshot(se.load(path, "CartPole-v1").learn(2048).state()), snapshot(whole.state()))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert se.load(path).log == {}


def test_a_write_that_runs_out_of_room_leaves_the_earlier_checkpoint_whole(tmp_path):
    """The system itself refuses the write part-way, as on a full disk."""
    agent, path = PolicyGradient("CartPole-v1", seed=0), tmp_path / "a.se"
    agent.learn(1).save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"left as it was: .*a\.se"):
            agent.learn(1, se.CheckpointCallback(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    assert se.load(path, "CartPole-v1").learn(1).log == agent.log
