"""Ctrl-C during `learn`, and any other signal that the program has given Ctrl-C's handler."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self

STOPPING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupts:
    """Holds the first one back until the block ends, so that the agent is left in a state that the run passed through.

    A second one is raised at once, and so is the first whenever `cannot_wait()`.
    """

    def __init__(self, cannot_wait: Callable[[], bool] = bool) -> None:
        self._cannot_wait, self.asked = cannot_wait, False

    def __enter__(self) -> Self:
        numbers = STOPPING_SIGNALS if threading.current_thread() is threading.main_thread() else []
        self._taken = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
        for number in self._taken:
            signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: type | None, *error: Any) -> None:
        for number in self._taken:
            signal.signal(number, signal.default_int_handler)
        if self.asked and kind is None:
            raise KeyboardInterrupt

    def _handle(self, *_: Any) -> None:
        if self.asked or self._cannot_wait():
            raise KeyboardInterrupt
        self.asked = True
