"""What a run is to do, as the command line states it and as its folder records it."""

import ast
import dataclasses
import json
from pathlib import Path
from typing import Any, Self

from se_envs.errors import UnknownKeyword, UsageError, number, whole_number
from se_envs.signatures import signature_of
from se_rl import registry
from se_rl.checkpoint import OF_THE_MACHINE
from se_rl.online.learner import Learner
from se_rl.settings import SETTING_NAMES, Settings, keywords_of, unknown_setting

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_OURS_FOR = {"ppo": "policy-gradient", "a2c": "policy-gradient", "sac": "soft-actor-critic", "dqn": "soft-q"}
FILE_SETTINGS = "demonstrations", "expert", "data"
DEFAULT_AGENT, DEFAULT_EVAL_EVERY = "policy-gradient", 10_000


@dataclasses.dataclass(frozen=True)
class Plan:
    """None stands for what was not said."""

    env: str | None = None
    agent: str | None = None
    steps: float | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    checkpoint_seconds: float | None = None
    eval_every: float | None = None
    stop_at: float | None = None
    tensorboard: bool | None = None

    def __post_init__(self) -> None:
        # So that a run can be resumed from any folder.
        files = {
            name: str(Path(value).absolute())
            for name, value in self.settings.items()
            if name in FILE_SETTINGS and isinstance(value, str)
        }
        vars(self)["settings"] = self.settings | files
        checks: dict[str, Any] = {"steps": whole_number, "eval_every": whole_number, "stop_at": number}
        for name, check in (checks | {"checkpoint_seconds": lambda name, value: number(name, value, 0)}).items():
            if getattr(self, name) is not None:
                vars(self)[name] = check(f"--{name.replace('_', '-')}", getattr(self, name))

    @property
    def evaluates(self) -> bool:
        return self.eval_every is not None or self.stop_at is not None

    @property
    def agent_class(self) -> Any:
        if str(self.agent).startswith("sb3-"):
            raise UsageError(f"{self.agent} is a baseline, which leaves no checkpoint. Run it with se-rl compare.")
        require_unambiguous(str(self.agent))
        return registry.find(registry.AGENTS, self.agent or DEFAULT_AGENT)

    def make_agent(self) -> Any:
        agent_class = self.agent_class
        common = ["seed"] if issubclass(agent_class, Learner) else SETTING_NAMES
        for name in sorted(self.settings.keys() - (known := {*own_keywords(agent_class), *common})):
            raise UnknownKeyword(unknown_setting(name, known))
        for name, parameter in list(signature_of(agent_class).parameters.items())[1:]:
            is_required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
            if is_required and name not in self.settings:
                raise UsageError(f"{self.agent} needs --set {name}=...")
        return agent_class(self.env, **self.settings)

    def continued_as(self, given: Self) -> Self:
        """This stored plan under the options of a `--resume`, which may not change what is learned."""
        if given.env is None:
            require_no_module(str(self.env), "")
        common = {name: value for name, value in given.settings.items() if name in SETTING_NAMES}
        checked = Settings.of(common)
        settings = json.loads(json.dumps(given.settings | {name: getattr(checked, name) for name in common}))
        said = {"environment": given.env or self.env, "agent": given.agent or self.agent} | settings
        stored = {"environment": self.env, "agent": self.agent} | self.settings
        for name, value in said.items():
            if name not in (*OF_THE_MACHINE, *FILE_SETTINGS) and value != stored.get(name):
                raise UsageError(f"The run's {name} is {stored.get(name)!r}, not {value!r}; --resume cannot change it.")
        options = {name: value for name, value in vars(given).items() if value is not None}
        return dataclasses.replace(self, **options | {"settings": self.settings | settings})


def require_unambiguous(agent: str) -> None:
    if ours := _OURS_FOR.get(agent.lower()):
        raise UsageError(f"Unknown agent {agent!r}. Ours is {ours!r}; in a comparison, SB3's is 'sb3-{agent.lower()}'.")


def require_no_module(env_id: str, option: str) -> None:
    if ":" in env_id:
        raise UsageError(f"A run folder may not choose a module to import. If you trust it, pass {option}{env_id}")


def own_keywords(agent_class: type) -> list[str]:
    """What a command line can pass to an agent beside the settings."""
    # The first keyword takes the environment.
    return [*keywords_of(agent_class)[1:], *["prior"] * issubclass(agent_class, Learner)]


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """`NAME=VALUE` texts as keywords."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (piece.strip() for piece in assignment.partition("="))
        name = name.replace("-", "_")
        if not equals:
            raise UsageError(f"--set takes NAME=VALUE, such as gamma=0.98; got {assignment!r}.")
        if name in settings:
            raise UsageError(f"{name} is given twice.")
        settings[name] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    """A Python literal, true, false or none, or else the text."""
    try:
        return ast.literal_eval(text.strip())
    except ValueError, TypeError, SyntaxError:
        return _WORDS.get(text.strip().lower(), text.strip())
