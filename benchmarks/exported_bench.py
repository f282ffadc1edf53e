"""What prepare_exported.py saved, on the xla backend's runner. Usage: ... WORKLOAD ROUNDS"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "lib"))

import jax  # noqa: E402
import numpy as np  # noqa: E402
import workloads as W  # noqa: E402
from clients import clients_of, sampled_change  # noqa: E402

from tff_fedopt.backends.keys import Keys  # noqa: E402
from tff_fedopt.bundle import programs  # noqa: E402


def relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main():
    w, rounds = W.parse_args()
    folder, schedule = HERE / "programs" / f"{w.name}-{w.clients_per_round}", w.schedule(rounds)
    devices, data = programs.first_device(sys.maxsize), clients_of(w)
    step, evaluate = (
        programs.load(folder / name, devices, Keys(0)) for name in ("next", "evaluate")
    )
    state = programs.restore(step.result.members[0], folder / "state.npz")
    initial = [array for layer in w.initial_weights() for array in layer]
    state.global_model_weights.trainable[:] = initial
    clock, first = W.Clock(lambda: jax.block_until_ready(state.global_model_weights)), None
    clock.tick()
    for cohort in schedule:
        state, _ = step(state, [data[client] for client in cohort])
        first = first or state
        clock.tick()
    peak = W.peak_rss_mb()
    last = [data[client] for client in schedule[-1]]
    loss = float(evaluate(state.global_model_weights, last).metrics["loss"])
    expected = np.load(folder / "expected.npz")
    errors = {
        "update": relative_error(sampled_change(initial, first), expected["first_update"]),
        "loss": relative_error(loss, expected["loss"]),
    }
    W.report(f"tff_fedopt/{devices.description}", w, clock, loss, peak, errors=errors)


if __name__ == "__main__":
    main()
