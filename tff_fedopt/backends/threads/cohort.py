"""Runs clients on threads and takes their results in an order that no timing affects."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from typing import Any

_WAITING_PER_THREAD = 6
"""Finished clients that may wait for an earlier one. This bounds memory, whatever the cohort."""


class Workers:
    def __init__(self, threads: int):
        self._threads = threads
        self._pool = concurrent.futures.ThreadPoolExecutor(threads, "tff-fedopt")

    def run(
        self,
        costs: Sequence[int],
        work: Callable[[int], Any],
        take: Callable[[int, Any], None],
        *,
        in_order: bool,
    ) -> None:
        """Calls `take(i, work(i))` for each client: `work` in parallel, and `take` one at a time.

        Unless `in_order`, the costliest are taken first, while the others are still at work.
        """
        clients = sorted(range(len(costs)), key=lambda client: 0 if in_order else -costs[client])
        cohort = _Cohort(
            [costs[client] for client in clients],
            self._threads * _WAITING_PER_THREAD,
            lambda turn: work(clients[turn]),
            lambda turn, result: take(clients[turn], result),
        )
        helpers = [
            self._pool.submit(cohort.serve) for _ in range(1, self._threads)[: len(costs) - 1]
        ]
        try:
            cohort.serve()
        finally:
            concurrent.futures.wait(helpers)
        for helper in helpers:
            helper.result()


class _Cohort:
    def __init__(
        self,
        costs: Sequence[int],
        window: int,
        work: Callable[[int], Any],
        take: Callable[[int, Any], None],
    ):
        # The last clients start longest first, so that the threads finish together.
        order = list(range(len(costs)))
        order[-window:] = sorted(order[-window:], key=lambda client: -costs[client])
        self._to_start = order[::-1]
        self._window, self._work, self._take = window, work, take
        self._finished: dict[int, Any] = {}
        self._taken = 0
        self._changed = threading.Condition()

    def serve(self) -> None:
        try:
            while (client := self._claim()) is not None:
                self._hand_in(client, self._work(client))
        except BaseException:
            with self._changed:
                self._to_start.clear()
                self._changed.notify_all()
            raise

    def _claim(self) -> int | None:
        with self._changed:
            while self._to_start and self._to_start[-1] >= self._taken + self._window:
                self._changed.wait()
            return self._to_start.pop() if self._to_start else None

    def _hand_in(self, client: int, result: Any) -> None:
        with self._changed:
            if client != self._taken:
                self._finished[client] = result
                return
        while True:  # only the thread that holds the next client's result gets here
            self._take(client, result)
            with self._changed:
                self._taken = client = client + 1
                self._changed.notify_all()
                if client not in self._finished:
                    return
                result = self._finished.pop(client)
