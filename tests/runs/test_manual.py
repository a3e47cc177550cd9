"""The manual's code runs, its links resolve, and its tables keep up with the code."""

import re
import runpy
from pathlib import Path

import gymnasium as gym
import pytest

from se_agents import PolicyGradient
from se_rl.settings import SETTING_NAMES
from se_runs.evaluation import play

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL) for page in PAGES}


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch, registry):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(BLOCKS[page]), names)
    assert names.keys() > {"__builtins__"}


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose_of(page))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_every_setting_and_environment_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    env_ids = [env_id for env_id in gym.registry if env_id.startswith("SE/")]
    assert [name for name in [*SETTING_NAMES, *env_ids] if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("example", "low", "high"),
    [
        ("own_objective", 0.3, 0.7),
        ("curiosity", 0.98, 1),
        ("demonstrations", 0.99, 1.01),
        ("rule", 0, 0),
        ("constraint", 1.35, 1.65),
        ("own_compiled_env", 0.95, 1),
    ],
)
def test_an_example_ends_by_printing_a_good_figure(example, low, high, capsys, registry):
    runpy.run_path(ROOT / f"runs/examples/{example}.py", run_name="__main__")
    assert low <= float(capsys.readouterr().out.split()[-1]) <= high


def test_the_environment_example_is_solved(monkeypatch, registry):
    monkeypatch.syspath_prepend(ROOT / "runs/examples")
    agent = PolicyGradient("corridor:Corridor-v0", seed=0).learn(20_000)
    assert play(agent, gym.make("Corridor-v0"), 1, seed=0)[0] == -9
