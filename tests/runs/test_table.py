"""Every row of the table is listed and checked."""

import json
import sys

import pytest

import se_agents
import se_rl as se
from se_rl.loop import Loop
from se_runs.cli import main
from se_runs.verify import rows
from se_runs.verify.rows import gradients, teachers

# Learning runs. `se-rl verify --all` has them, and `.ci/run` calls that.
LONG = ("active_learning", "gan_ring", "f_gan_ring", "wgan_ring", "ppo_gan_ring", "cartpole")


@pytest.mark.parametrize(
    "function", [each for functions in rows.CHECKS.values() for each in functions if each.__name__ not in LONG]
)
def test_each_check_passes_and_is_followed_by_a_control_that_misses(function):
    checks = list(function())
    assert checks and [check for check in checks if not check.passed] == []
    for check, control in zip(checks[::2], checks[1::2], strict=True):
        assert control.name.startswith(f"{check.name}; control") and control.error > check.tolerance >= check.error


def test_the_list_has_every_recipe_with_its_own_terms(capsys, monkeypatch):
    def changed(self, model, x):
        se.Fit.__init__(self, model, se.Unlabelled(x), "kl", alpha=2, beta=3)

    monkeypatch.setattr(se_agents.ExpectationMaximisation, "__init__", changed)
    assert main(["list", "--json"]) == 0
    table = json.loads(capsys.readouterr().out)["table"]
    terms = {row["name"]: (row["D"], row["alpha"], row["beta"], row["kind"]) for row in table}
    assert terms["Unsupervised MLE (EM)"] == ("kl", "2", "3", "row")
    assert terms["WGAN"] == ("wasserstein", "0", "1", "row")
    assert terms["SAC"][::2] == ("reverse-kl", "0")
    assert terms["Convex relaxation"][-1] == "transformation"
    recipes = {cls.__name__ for cls in se.Fit.__subclasses__()}
    assert recipes <= {row["recipe"] for row in table}
    assert {row["name"] for row in table if row["recipe"] in recipes} == rows.CHECKS.keys()


def test_verify_all_names_the_rows_and_skips_what_needs_scikit_learn(capsys, monkeypatch):
    monkeypatch.setattr("se_runs.verify.run_checks", lambda: ([], []))
    monkeypatch.setattr(rows, "CHECKS", {"Unified EM": rows.CHECKS["Unified EM"]})
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert main(["verify", "--all", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [check["name"] for check in report["checks"][:3:2]] == ["Unified EM: EM", "Unified EM: hard EM"]
    assert report["skipped"] == ["Unified EM, k means: scikit-learn is not installed"]


def test_the_rows_fail_if_the_agents_teacher_is_slightly_off(monkeypatch):
    weigh = Loop.weigh
    monkeypatch.setattr(Loop, "weigh", lambda *given: weigh(*given) ** 1.001)
    for function in gradients.reweighted, gradients.distilled, teachers.bayesian_inference, teachers.regularised_bayes:
        assert not next(function()).passed
