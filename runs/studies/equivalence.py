"""Does the teacher-student loop learn as SB3's A2C does, over whole runs and independent seeds?

    python runs/studies/equivalence.py

Both are set as in `se-rl verify`. The control has β = 0 in place of 1, so its teacher weighs each sample by 1/p too.
The stochastic policy is scored, since that is what both improve. The tasks, the rollout's length, the budgets and the
number of seeds were fixed beforehand, from the spread on seeds below 1000. On CartPole 70 seeds decided nothing, so
there it has 200, and the level is halved to pay for the second look. The report goes to runs/out/equivalence.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch

import se_rl as se
from se_agents.baselines.matched import ours_as_a2c
from se_runs import Arena, Entrant, compare
from se_runs.output import records_of
from se_runs.verify.reference import models_of

RUNS = Path(__file__).parents[1]
LEVEL = 0.025
OURS, CONTROL, REFERENCE = "policy-gradient", "wrong teacher", "sb3-a2c-matched"


def ours(env: str, seed: int, **settings: Any) -> se.Agent:
    """`verify` lends it SB3's first weights. Here it draws its own as SB3 does: no biases, and a critic's gain of 1."""
    agent = se.Agent(env, se.LogQ(), seed=seed, **settings)
    actor, critic = models_of(agent)
    with torch.no_grad():
        for layer in *actor.module[::2], *critic.module[::2]:
            layer.bias.zero_()
        torch.nn.init.orthogonal_(critic.module[-1].weight, generator=torch.Generator().manual_seed(seed))
    return agent


AGENTS = [Entrant(ours, OURS, ours_as_a2c()), Entrant(ours, CONTROL, ours_as_a2c() | {"beta": 0}), REFERENCE]
ENVS = [
    Arena("CartPole-v1", steps=32_768, seeds=200),
    Arena("Acrobot-v1", steps=49_152),
    Arena("SE/Grid-v0", steps=32_768),
]


def main() -> int:
    protocol = {"seeds": 70, "first_seed": 5000, "eval_every": 4096, "deterministic": False, "baseline": REFERENCE}
    report = compare(AGENTS, ENVS, RUNS / "out" / "equivalence", progress_bar=True, title="Equivalence", **protocol)
    areas = report.tables.comparisons.query("measure == 'area'")
    print(areas.to_string(index=False))
    figures = {"comparisons": records_of(areas, 4), "summary": records_of(report.tables.summary, 4)}
    (RUNS / "results" / "equivalence.json").write_text(json.dumps(protocol | figures, indent=1) + "\n")
    return 0 if ((areas["p_equivalence"] < LEVEL) == (areas["agent"] == OURS)).all() else 1


if __name__ == "__main__":
    sys.exit(main())
