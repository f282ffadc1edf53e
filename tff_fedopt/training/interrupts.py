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


class Interrupts:
    def __init__(self) -> None:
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
            if self._received:
                raise Interrupted(self._received)
            yield
        finally:
            self._allowed = False

    def _receive(self, number: int, _: Any) -> None:
        self._received = number
        if self._allowed:
            self._allowed = False
            raise Interrupted(number)
