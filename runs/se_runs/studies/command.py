"""`se-rl compare` and `se-rl tune`. They import the rest only when they run."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from se_envs.errors import UsageError
from se_runs.output import Json, output_kept_clean, print_table, records_of

if TYPE_CHECKING:
    from se_runs.studies.report import Report

Steps = Annotated[float | None, typer.Option(help="The budget of each run. By default, 100,000.")]
Out = Annotated[Path | None, typer.Option(help="A new folder, or an earlier one to go on in. By default, in runs/out.")]
Jobs = Annotated[int | None, typer.Option(help="Runs at a time. By default, one for each core.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
EvalEvery = Annotated[float | None, typer.Option(help="Steps between evaluations. By default, a twentieth of all.")]
Episodes = Annotated[int | None, typer.Option(help="In each evaluation. By default, 10.")]
FirstSeed = Annotated[int | None, typer.Option(help="By default, 0.")]


def compare(
    study: Annotated[Path | None, typer.Argument(help="A TOML study file. Options replace its values.")] = None,
    agents: Annotated[list[str] | None, typer.Option(help="Names from `se-rl list`, with commas.")] = None,
    envs: Annotated[list[str] | None, typer.Option(help="Gymnasium ids, with commas.")] = None,
    seeds: Annotated[int | None, typer.Option(help="How many. By default, 10.")] = None,
    steps: Steps = None,
    first_seed: FirstSeed = None,
    eval_every: EvalEvery = None,
    episodes: Episodes = None,
    margin: Annotated[
        float | None, typer.Option(help="For equivalence, as a share of the gain. By default, 0.1.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="Compare each agent with this one, not all pairs.")] = None,
    stop_at_target: Annotated[bool | None, typer.Option(help="End each run when it reaches the target.")] = None,
    modules: Annotated[list[str] | None, typer.Option("--import", help="A module that registers environments.")] = None,
    out: Out = None,
    jobs: Jobs = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Compare agents and SB3's baselines, and write a report. Exits with 1 if a run fails."""
    lists = {"agents": agents and ",".join(agents), "envs": envs and ",".join(envs)}
    options = _given(
        **lists,
        seeds=seeds,
        steps=steps,
        first_seed=first_seed,
        eval_every=eval_every,
        episodes=episodes,
        margin=margin,
        baseline=baseline,
        stop_at_target=stop_at_target,
    )
    with output_kept_clean(), _telling_how_to_go_on():
        from se_rl.rollouts.opening import import_module
        from se_runs.studies import comparing
        from se_runs.studies.study import Study
        from se_runs.studies.study_file import read_study

        for module in modules or ():
            import_module(module)
        if study and (agents or envs) and not study.exists():
            raise UsageError(f"There is no study file {study}. Separate the names of agents or environments by commas.")
        if study is None and not (agents and envs):
            raise UsageError("Give --agents and --envs, or a study file.")
        given = (read_study(study, modules or ()) if study else {}) | options
        Study.of(given)  # Here, so that a key such as `out` or `ray` in a file is refused.
        report = comparing.compare(**given, out=out, jobs=jobs, ray=ray, progress_bar=True)
    _show(report, {}, as_json)


def tune(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or module:Env-v0.")],
    agent: Annotated[str, typer.Option(help="A name from `se-rl list`.")] = "policy-gradient",
    searches: Annotated[
        list[str] | None, typer.Option("--search", metavar="NAME=VALUES", help="LOW..HIGH, or choices with commas.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A fixed setting.")
    ] = None,
    trials: Annotated[int, typer.Option(help="How many settings to try.")] = 30,
    seeds: Annotated[int, typer.Option(help="For each trial.")] = 3,
    fresh_seeds: Annotated[int, typer.Option(help="On which the best is judged.")] = 10,
    steps: Steps = None,
    first_seed: FirstSeed = None,
    eval_every: EvalEvery = None,
    episodes: Episodes = None,
    out: Out = None,
    jobs: Jobs = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Search an agent's settings with Optuna, and report the best on fresh seeds."""
    with output_kept_clean(), _telling_how_to_go_on():
        from se_runs.plan import parse_settings
        from se_runs.studies import tuning
        from se_runs.studies.study import Entrant

        search = {name: _values_of(value) for name, value in parse_settings(searches or []).items()}
        entrant = Entrant(agent, settings=parse_settings(assignments or []))
        protocol = _given(steps=steps, first_seed=first_seed, eval_every=eval_every, episodes=episodes)
        counts: dict[str, Any] = {"trials": trials, "seeds": seeds, "fresh_seeds": fresh_seeds, "jobs": jobs}
        tuned = tuning.tune(entrant, [env], out, search=search, ray=ray, progress_bar=True, **counts, **protocol)
    _show(tuned.report, {"best_settings": tuned.settings}, as_json)


@contextlib.contextmanager
def _telling_how_to_go_on() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        print(*getattr(error, "__notes__", ()), file=sys.stderr)
        raise


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _values_of(parsed: Any) -> Any:
    """A range as a tuple, and choices as a list."""
    from se_runs.plan import parse_value

    if not isinstance(parsed, str):
        return list(parsed) if isinstance(parsed, tuple | list) else [parsed]
    return tuple(map(parse_value, parsed.split(".."))) if ".." in parsed else list(map(parse_value, parsed.split(",")))


def _show(report: Report, found: dict[str, Any], as_json: bool) -> None:
    from se_runs.studies import wording

    tables = report.tables
    if as_json:
        names = "summary", "comparisons", "overall"
        records = {name: records_of(getattr(tables, name)) for name in names}
        counts = {"runs_done_now": report.n_run, "runs_failed": report.n_failed}
        print(json.dumps(found | records | counts | {"folder": str(report.folder), "report": str(report.page)}))
    else:
        for env, summary in tables.summary.groupby("env", sort=False):
            print(env)
            print_table(*wording.scores(summary))
        if len(tables.comparisons):
            print_table(*wording.verdicts(tables.comparisons))
        for settings in found.values():
            print("Best settings:", *(f"--set {name}={value}".replace(", ", ",") for name, value in settings.items()))
        print(f"Report: {report.page}")
    if report.n_failed:
        raise typer.Exit(1)
