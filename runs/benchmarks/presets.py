"""The searches that `se_agents.presets` comes from, with each winner against the defaults on fresh seeds.

python runs/benchmarks/presets.py    (needs the extra "optuna")
"""

from reporting import OUT, records_of, store

from se_runs import Arena, tune

TASKS = {
    "cartpole": Arena("CartPole-v1", steps=8192),
    "acrobot": Arena("Acrobot-v1", steps=24_576),
    "pendulum": Arena("Pendulum-v1", steps=16_384, target=-200),
}
SEARCH = {
    "n_steps": [16, 32, 64, 128],
    "learning_rate": [5e-4, 1e-3, 2e-3, 4e-3],
    "gamma": [0.9, 0.95, 0.98, 0.99],
    "gae_lambda": [0.7, 0.8, 0.9, 0.95],
    "clip_range": [0.1, 0.2, 0.3],
}


def main() -> None:
    figures = {}
    for name, arena in TASKS.items():
        out = OUT / "presets" / name
        tuned = tune("policy-gradient", [arena], out, search=SEARCH, trials=25, eval_every=2048, episodes=3, jobs=1)
        summary = tuned.report.tables.summary
        figures[name] = {"settings": tuned.settings, "summary": records_of(summary)}
        print(name, tuned.settings, summary[["agent", "area", "final", "steps_to_target"]], sep="\n")
    store("presets", figures)


if __name__ == "__main__":
    main()
