"""What changes while an agent learns, as named arrays that a checkpoint can read and overwrite in place."""

import json
from collections.abc import Mapping

import numpy as np
import torch

from se_envs.errors import UsageError

State = Mapping[str, np.ndarray | torch.Tensor | np.random.Generator]


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": value for name, value in state.items()}


def require_live(first: State, second: State) -> None:
    """Two calls of `state()` must show the same memory, or loading would overwrite a copy and lose the values."""
    for name, value in first.items():
        if isinstance(value, np.ndarray):
            live = not value.size or np.may_share_memory(value, second[name])
        elif isinstance(value, torch.Tensor):
            live = value.data_ptr() == torch.as_tensor(second[name]).data_ptr()
        else:
            live = isinstance(value, np.random.Generator) and value is second[name]
        if not live:
            raise UsageError(
                f"state() must give the arrays, tensors or generators that the part itself keeps; {name} is a copy or "
                "something else. Keep a count, for example, in np.zeros(1)."
            )


def snapshot(state: State) -> dict[str, np.ndarray]:
    arrays = {}
    for name, value in state.items():
        if isinstance(value, np.random.Generator):
            arrays[name] = np.frombuffer(json.dumps(value.bit_generator.state).encode(), np.uint8)
        else:
            arrays[name] = np.array(value.numpy(force=True) if isinstance(value, torch.Tensor) else value, order="C")
    return arrays


def restore(state: State, arrays: Mapping[str, np.ndarray]) -> None:
    for name, value in state.items():
        if name not in arrays:
            raise UsageError(f"The checkpoint has no {name}. Pass the network and experience that it was saved with.")
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = json.loads(arrays[name].tobytes())
        elif arrays[name].shape != value.shape:
            raise UsageError(f"The checkpoint's {name} has shape {arrays[name].shape}, not {tuple(value.shape)}.")
        elif isinstance(value, torch.Tensor):
            value.detach().copy_(torch.tensor(arrays[name]))
        else:
            value[...] = arrays[name]
