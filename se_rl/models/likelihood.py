"""Any torch module that has `log_prob` or `sample`, as a model."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from se_envs.errors import UsageError
from se_envs.jit import for_kernels
from se_envs.signatures import signature_of
from se_rl.models.losses import NOTHING
from se_rl.models.model import Model
from se_rl.models.parameters import Parameters
from se_rl.models.torch_net import TorchNet, gradients_of
from se_rl.threads import Threads

_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 2**14, 2**20


class Density:
    """Asks a module, and checks its answers. `columns` are what its `log_prob` takes: t alone, or x and y."""

    def __init__(self, module: nn.Module) -> None:
        self.module: Any = module
        tensors = (each for each in itertools.chain(module.parameters(), module.buffers()) if each.is_floating_point())
        first = next(tensors, torch.empty(0))
        self.dtype, self.device, self.name = first.dtype, first.device, type(module).__name__
        self._input_dtype = None if getattr(module, "takes_any_dtype", False) else self.dtype

    def tensor(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        """On the module's device; and if it holds floats, in the module's dtype."""
        if isinstance(array, np.ndarray):
            array = torch.from_numpy(array if array.flags.writeable else array.copy())
        return array.to(self.device, self._input_dtype if array.is_floating_point() else None)

    def cast(self, array: np.ndarray) -> np.ndarray:
        """Once, what `tensor` would otherwise do in each epoch."""
        return torch.from_numpy(array).to(dtype=self._input_dtype).numpy() if array.dtype.kind == "f" else array

    def log_prob(self, *columns: torch.Tensor) -> torch.Tensor:
        """[row]"""
        try:
            return self._checked("log_prob", self.module.log_prob(*columns), (len(columns[0]),))
        except (TypeError, RuntimeError) as error:
            self.require_takes(len(columns))
            listed = " and ".join(f"{column.dtype} of shape {tuple(column.shape)}" for column in columns)
            error.add_note(f"{self.name}.log_prob was given {listed}. Only floats are cast to the model's dtype.")
            raise

    def log_probs(self, x: torch.Tensor) -> torch.Tensor:
        """[row, label], for every label."""
        shape = len(x), self.module.n_classes
        if hasattr(self.module, "log_probs"):
            return self._checked("log_probs", self.module.log_probs(x), shape)
        labels = torch.arange(shape[1], device=self.device).repeat(len(x))
        return self.log_prob(x.repeat_interleave(shape[1], 0), labels).view(shape)

    def sample(self, given: int | np.ndarray) -> torch.Tensor:
        """So many draws, or one for each row of x."""
        count = given if isinstance(given, int) else len(given)
        drawn = self.module.sample(given if isinstance(given, int) else self.tensor(given))
        if not isinstance(drawn, torch.Tensor) or drawn.shape[:1] != (count,):
            raise UsageError(f"{self.name}.sample must give a tensor of {count} rows; got {_described(drawn)}.")
        return drawn

    def evaluate(self, question: Callable[..., torch.Tensor], *columns: np.ndarray) -> np.ndarray:
        """`log_prob` or `log_probs` as float64, with no dropout, and a piece at a time."""
        step = max(min(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // max(columns[0][:1].size, 1)), 1)
        with torch.no_grad(), _evaluating(self.module):
            pieces = [
                question(*(self.tensor(column[start : start + step]) for column in columns))
                for start in range(0, len(columns[0]), step)
            ]
        return for_kernels((pieces[0] if len(pieces) == 1 else torch.cat(pieces)).numpy(force=True), np.float64)

    def require(self, method: str, purpose: str, advice: str = "") -> None:
        if not hasattr(self.module, method):
            raise UsageError(f"{purpose} needs a model with `{method}`, and {self.name} has none. {advice}".strip())

    def require_takes(self, n_columns: int) -> None:
        try:
            (signature := signature_of(self.module.log_prob)).bind(*range(n_columns))
        except TypeError:
            latent = "se.Unlabelled(x)" if hasattr(self.module, "n_classes") else "se.Inferred(x, guide)"
            given = "x and y" if n_columns == 2 else f"x alone. Give y too, or if it is unknown use {latent}"
            names = ", ".join(signature.parameters)
            raise UsageError(f"{self.name}.log_prob takes ({names}), and the data are {given}.") from None

    def _checked(self, method: str, answer: Any, shape: tuple[int, ...]) -> torch.Tensor:
        if not isinstance(answer, torch.Tensor) or answer.shape != shape:
            raise UsageError(
                f"{self.name}.{method} must give a tensor of shape {shape}; got {_described(answer)}. "
                "Sum over a row's numbers, and not over the rows."
            )
        return answer


class Likelihood(Model):
    """Its outputs are log-probabilities: of the columns that it is given, or given `EveryLabel`, of each label."""

    def __init__(self, density: Density, rng: np.random.Generator, shared: Parameters | None = None) -> None:
        self.density, self.module, self.parameters = density, density.module, shared or Parameters(density.module)
        self._rng = rng

    @property
    def gradient(self) -> np.ndarray:
        return self._net.gradient

    def pull(self, outputs: Sequence[torch.Tensor], slopes: Sequence[torch.Tensor]) -> None:
        """Set the gradient from that by some tensors which the module has computed."""
        self.net.pull(outputs, slopes)  # type: ignore[union-attr]

    @functools.cached_property
    def _net(self) -> _Net:
        return _Net(self.module, self.parameters)

    def prepared(self, inputs: Any, successor: np.ndarray | None = None) -> Any:
        return inputs


class Questions(TensorDataset):
    """What a `Likelihood` takes as inputs: columns, and what to ask about their rows."""

    def __init__(
        self, density: Density, question: Callable[..., torch.Tensor], columns: Sequence[np.ndarray], is_cut: bool
    ) -> None:
        self.tensors, self.question, self._is_cut = tuple(map(density.tensor, columns)), question, is_cut

    def rows(self, rows: np.ndarray) -> list[torch.Tensor]:
        """Copies, which a module may change; unless the columns were themselves just made from minibatches."""
        if self._is_cut:
            return [column.narrow(0, int(rows[0]), len(rows)) for column in self.tensors]
        chosen = torch.as_tensor(rows, device=self.tensors[0].device)
        return [column.index_select(0, chosen) for column in self.tensors]

    def __getitem__(self, index: Any) -> Any:
        """Only asked for no rows, as the place for an input gradient that is not wanted."""
        return NOTHING


class _Net(TorchNet):
    """Where it can, it steps on each tensor's gradient as autograd leaves it, and spares the copy into one buffer."""

    def __init__(self, module: nn.Module, parameters: Parameters) -> None:
        super().__init__(module, parameters, Threads())
        if self._is_plain:
            ends = np.cumsum([tensor.numel() for tensor in parameters.tensors])[:-1]
            self._stretches = list(map(list, zip(*(np.split(each, ends) for each in self._stretches[0]), strict=True)))

    @property
    def gradient(self) -> np.ndarray:
        return np.concatenate(self._gradients if self._is_plain else [self._gradient.numpy(force=True)])

    def forward(self, inputs: Any, rows: np.ndarray) -> np.ndarray:
        with torch.enable_grad():
            self._answer = inputs.question(*inputs.rows(rows))
        return np.array(self._answer.numpy(force=True).reshape(len(rows), -1).T, np.float32, order="C")

    def backward(self, output_gradient: np.ndarray, input_gradient: np.ndarray, to_weights: bool) -> None:
        answer = vars(self).pop("_answer")
        self.pull(
            [answer],
            [torch.as_tensor(output_gradient.T.reshape(answer.shape), dtype=answer.dtype, device=answer.device)],
        )

    def pull(self, outputs: Sequence[torch.Tensor], slopes: Sequence[torch.Tensor]) -> None:
        if not all(output.requires_grad for output in outputs):
            raise UsageError(f"{type(self.module).__name__}.log_prob has no gradient. Does it detach its result?")
        gradients = gradients_of(outputs, self.parameters.tensors, slopes)
        dense = [each.to_dense() if each.is_sparse else each for each in gradients]
        if self._is_plain:
            self._gradients = [each.numpy().ravel() for each in dense]
        else:
            torch.cat([each.ravel() for each in dense], out=self._gradient)

    def zero_gradient(self) -> None:
        """A minibatch is one chunk, whose gradient replaces the last."""


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    training = [each for each in module.modules() if each.training]
    try:
        if training:
            module.eval()
        yield
    finally:
        for each in training:
            each.training = True


def _described(answer: Any) -> str:
    return f"shape {tuple(answer.shape)}" if isinstance(answer, torch.Tensor) else f"a {type(answer).__name__}"
