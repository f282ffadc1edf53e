"""Contestants that load at once, and then have the machine in turn.

A machine's speed drifts within seconds, so short turns give each of them the same conditions.
Each holds up to 2 GB meanwhile.
"""

import json
import os
import subprocess
import sys
import threading
import time

_SETTLING_SECONDS = 0.1  # for the last contestant's threads to stop spinning


class _Contestant:
    def __init__(self, command, options):
        reading, writing = os.pipe()
        self.process = subprocess.Popen(
            command,
            env=os.environ | {f"PEER_{name}": str(value) for name, value in options.items()},
            stdin=subprocess.PIPE,
            stdout=writing,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output, self.lines, self.result = os.fdopen(reading), [], None
        threading.Thread(target=self._mark_end, args=[writing], daemon=True).start()

    def _mark_end(self, pipe):
        """A child that outlives it, such as TFF's worker, would keep the pipe open."""
        self.process.wait()
        with os.fdopen(pipe, "w") as file:
            print("\nended", file=file)

    def pauses(self):
        """Waits until it does so, or has ended."""
        for line in iter(self.output.readline, "ended\n"):
            if line == "ready\n":
                return True
            self.lines.append(line)
            if line.startswith('{"peer"'):
                self.result = json.loads(line)
        if self.process.wait():
            self.result = None
            print(*self.process.args, "failed:\n", *self.lines[-20:], file=sys.stderr)
        return False

    def take_turn(self):
        time.sleep(_SETTLING_SECONDS)
        print("go", file=self.process.stdin, flush=True)
        return self.pauses()


def results(entries, rounds_a_turn):
    """What each `(command, options)` reports, or None if it failed."""
    field = [_Contestant(c, options | {"TURNS": rounds_a_turn}) for c, options in entries]
    waiting = [contestant for contestant in field if contestant.pauses()]
    while waiting:
        waiting = [contestant for contestant in waiting if contestant.take_turn()]
    return [contestant.result for contestant in field]
