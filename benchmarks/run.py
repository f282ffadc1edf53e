"""Times tff_fedopt beside its peers, taking turns, and prints a Markdown table.

Each peer runs at each of its settings, and is shown at its best; one far behind the fastest other
simulator is not repeated. The final loss shows that all did the same work: the CNN's differs by
dropout, and stock TFF's by where its Adam puts epsilon.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = {
    "emnist_cnn": 8,
    "emnist_logistic": 82,
    "emnist_autoencoder": 10,
    "so_word": 6,
    "so_tag": 22,
}
OURS = "tff_fedopt"


def contestants():
    """By name: the interpreter, the script and the settings to try."""
    torch, fedjax = (
        HERE.parent / ".peers" / name / "bin" / "python" for name in ("torch", "fedjax")
    )
    cores = len(os.sched_getaffinity(0))
    return {
        OURS: (sys.executable, "tff_fedopt_bench.py", [{}]),
        "pfl": (torch, "pfl_bench.py", [{"PROCS": n} for n in sorted({1, cores})]),
        "fedjax": (fedjax, "fedjax_bench.py", [{}]),
        "torch_loop": (torch, "torch_loop.py", [{}]),
        "stock_tff": (sys.executable, "stock_tff_bench.py", [{}]),
    }


def run_once(python, script, workload, rounds, options):
    environment = os.environ | {f"PEER_{name}": str(value) for name, value in options.items()}
    with tempfile.TemporaryFile("w+") as output:  # not a pipe, which TFF's worker could hold open
        done = subprocess.run(
            [python, HERE / script, workload, str(rounds)],
            env=environment,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        lines = output.read().splitlines()
    if done.returncode:
        sys.exit(f"{script} failed on {workload}:\n" + "\n".join(lines[-20:]))
    return json.loads(next(line for line in reversed(lines) if line.startswith('{"peer"')))


def median(runs, key="steady_s_per_round"):
    return statistics.median(run[key] for run in runs)


def is_far_behind(own, runs):
    simulators = [name for name in runs if name not in (OURS, "torch_loop")]
    peers = [results for name in simulators for results in runs[name].values()] or [own]
    return median(own) > 1.8 * min(map(median, peers))


def measure(workload, clients, field, arguments):
    """Each contestant's runs at its best setting."""
    runs = collections.defaultdict(lambda: collections.defaultdict(list))
    rounds = arguments.rounds or (4 if clients else ROUNDS[workload])
    for repeat in range(arguments.repeats):
        for name, (python, script, settings) in field.items():
            for options in settings:
                if repeat and name != OURS and is_far_behind(runs[name][str(options)], runs):
                    continue
                result = run_once(python, script, workload, rounds, options | {"CLIENTS": clients})
                runs[name][str(options)].append(result)
    return {name: min(by_setting.values(), key=median) for name, by_setting in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(ROUNDS), choices=ROUNDS)
    parser.add_argument(
        "--clients", nargs="+", type=int, default=[0, 100, 1000], help="0: as in the paper"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rounds", type=int, help="with the warm-up: two, or one for 100 clients or more"
    )
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    arguments = parser.parse_args()
    field = {k: v for k, v in contestants().items() if k not in arguments.skip}
    print("| Workload | Clients | Simulator | s a round | Range | x ours | First, s | MB | Loss |")
    print("|---" * 9 + "|")
    for clients in arguments.clients:
        for workload in arguments.workloads:
            results = measure(workload, clients, field, arguments)
            for name, runs in results.items():
                times = [run["steady_s_per_round"] for run in runs]
                print(
                    f"| {workload} | {clients or 'paper'} | {name} | {median(runs):.3g} "
                    f"| {min(times):.3g} to {max(times):.3g} "
                    f"| {median(runs) / median(results[OURS]):.2f} "
                    f"| {median(runs, 'first_round_s'):.2g} | {median(runs, 'peak_rss_mb'):.0f} "
                    f"| {median(runs, 'final_train_loss'):.5f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
