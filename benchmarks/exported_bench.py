"""What prepare_exported.py saved, on the xla backend's runner. Usage: ... WORKLOAD ROUNDS"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "lib"))

import jax  # noqa: E402
import workloads as W  # noqa: E402
from clients import clients_of  # noqa: E402

from tff_fedopt.bundle import programs  # noqa: E402
from tff_fedopt.runtime.keys import Keys  # noqa: E402


def main():
    w, rounds = W.parse_args()
    folder, schedule = HERE / "programs" / f"{w.name}-{w.clients_per_round}", w.schedule(rounds)
    devices, data = programs.first_device(sys.maxsize), clients_of(w)
    step, evaluate = (
        programs.load(folder / name, devices, Keys(0)) for name in ("next", "evaluate")
    )
    state = programs.restore(step.result.members[0], folder / "state.npz")
    clock = W.Clock(lambda: jax.block_until_ready(state))
    clock.tick()
    for cohort in schedule:
        state, _ = step(state, [data[client] for client in cohort])
        clock.tick()
    peak = W.peak_rss_mb()
    metrics = evaluate(
        state.global_model_weights, [data[client] for client in schedule[-1]]
    ).metrics
    W.report(f"tff_fedopt/{devices.description}", w, clock, float(metrics["loss"]), peak)


if __name__ == "__main__":
    main()
