"""What a user's function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

from se_envs.errors import require_known


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name types that were imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def require_keywords(what: str, settings: Mapping[str, Any], function: Callable[..., Any], *others: str) -> None:
    """Each setting must be a parameter of `function` or among `others`, unless it takes any keyword."""
    parameters = signature_of(function).parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        require_known(what, settings, [*parameters, *others])
