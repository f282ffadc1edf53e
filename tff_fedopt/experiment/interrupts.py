"""Ctrl-C and SIGTERM, let in only where stopping loses nothing."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int):
        super().__init__()
        self.signal_number = signal_number


def interrupt(number: int, _: Any) -> None:
    """A signal handler that stops the program as Ctrl-C does, so that it tidies up."""
    raise Interrupted(number)


class Interrupts:
    """Args: `stop` stands for SIGTERM in a thread that signals cannot reach."""

    def __init__(self, stop: threading.Event | None = None) -> None:
        self._stop = stop or threading.Event()
        self._received: int | None = None
        self._allowed = False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        try:
            self._allowed = True
            if self._received or self._stop.is_set():
                raise Interrupted(self._received or signal.SIGTERM)
            yield
        finally:
            self._allowed = False

    def forget(self) -> None:
        """The signal that came has been dealt with."""
        self._received = None

    def _receive(self, number: int, _: Any) -> None:
        self._received = number
        if self._allowed:
            self._allowed = False
            raise Interrupted(number)
