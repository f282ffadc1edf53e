"""Checks and times tff_fedopt beside its peers on one GPU. Run what prepare_exported.py wrote.

All contestants load at once, and then run one at a time. A workload is printed when it is done.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

import turns
import workloads as W

HERE = Path(__file__).resolve().parent
ROUNDS = 22
OURS = "tff_fedopt"
CONTESTANTS = {
    OURS: ("exported_bench.py", {}),
    "fedjax": ("fedjax_bench.py", {}),
    "torch_vectorised": ("torch_vectorised.py", {}),
    "torch_loop": ("torch_loop.py", {}),
    "pfl": ("pfl_bench.py", {}),
    "pfl_4_processes": ("pfl_bench.py", {"PROCS": 4}),
}
TOLERANCE = 0.02  # products on a GPU round their inputs to ten bits


def measure(workload, names, results):
    """Yields each contestant's name and result, or None if it failed."""
    entries = [
        ([sys.executable, HERE / script, workload, str(ROUNDS)], options)
        for script, options in map(CONTESTANTS.get, names)
    ]
    for name, run in zip(names, turns.results(entries, ROUNDS), strict=True):
        if run:
            print(json.dumps(run), file=results, flush=True)
        yield name, run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(W.WORKLOADS), choices=W.WORKLOADS)
    parser.add_argument("--skip", nargs="+", default=[], choices=list(CONTESTANTS)[1:])
    parser.add_argument("--results", type=Path, default=HERE / "results.jsonl")
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    names, leads, faults = [name for name in CONTESTANTS if name not in arguments.skip], [], []
    print("| Workload | Simulator | ms a round | x ours | First, s | Loss | Off threads by |")
    print("|---" * 7 + "|")
    with arguments.results.open("a") as results:
        for workload in arguments.workloads:
            times = {}
            for name, run in measure(workload, names, results):
                errors = run.get("errors", {}) if run else {}
                if not run or not all(error < TOLERANCE for error in errors.values()):
                    faults.append(f"{name} on {workload}")
                if run:
                    times[name] = run["steady_s_per_round"]
                    print(
                        f"| {workload} | {name} | {1000 * times[name]:.2f} "
                        f"| {times[name] / times.get(OURS, float('nan')):.2f} "
                        f"| {run['first_round_s']:.1f} | {run['final_train_loss']:.5f} "
                        f"| {', '.join(f'{what} {e:.1e}' for what, e in errors.items())} |",
                        flush=True,
                    )
            if (ours := times.pop(OURS, None)) and times:
                leads.append(min(times.values()) / ours)
    if leads:
        mean = statistics.geometric_mean(leads)
        print(f"\nOver the fastest peer: least {min(leads):.2f}x, geometric mean {mean:.2f}x")
    if faults:
        sys.exit(f"Failed, or disagreed with the threads backend: {', '.join(faults)}")


if __name__ == "__main__":
    main()
