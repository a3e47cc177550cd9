"""Checks the code that training runs against outside references."""

import importlib.util

from se_runs.verify import beside_sb3, exact, intrinsic, online, replay, rows
from se_runs.verify.check import Check

TASKS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")


def run_all_checks() -> tuple[list[Check], list[str]]:
    (checks, skipped), (further, left_out) = run_checks(), rows.run_checks()
    return checks + further, skipped + left_out


def run_checks(env_id: str | None = None) -> tuple[list[Check], list[str]]:
    """The checks, and what was skipped. Given an environment, only the comparison with SB3 on one of its batches."""
    if env_id is not None:
        return list(beside_sb3.same_batch(env_id)), []
    checks = _checks_without_extras()
    if importlib.util.find_spec("river") is None:
        return checks, ["Hedge and the blend on TrumpApproval: river is not installed"]
    return [*checks, *online.beside_river()], []


def _checks_without_extras() -> list[Check]:
    return [
        *exact.policy_gradient(),
        *intrinsic.intrinsic_row(),
        *(check for task in TASKS for check in beside_sb3.same_batch(task)),
        *(check for task in TASKS for check in beside_sb3.lock_step(task)),
        exact.exponential_teacher(),
        *beside_sb3.exponential_teacher(TASKS[0]),
        *exact.controls(),
        *(check for task in TASKS for check in beside_sb3.without_centring(task)),
        *replay.soft_q(),
        *replay.soft_actor_critic(),
        *replay.mpo(),
        *online.round_by_round(),
        *online.regret_bounds(),
        online.leader_control(),
        online.self_play(),
    ]
