"""Times tff_fedopt beside its peers, taking turns, and prints a Markdown table.

Each peer runs at each of its settings, and is shown at its best; a setting far behind the fastest
peer is not repeated. The final loss shows that all did the same work: the CNN's differs by dropout,
and stock TFF's by where its Adam puts epsilon. "Arithmetic" is the share of a round that its
products would take at the rate of NumPy's large matrix product.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import ordinary
import workloads as W

HERE = Path(__file__).resolve().parent
ROUNDS = dict.fromkeys(W.ORDINARY, 7) | {
    "recommender": 22,
    "recommender_tuned": 22,
    "emnist_cnn": 8,
    "emnist_logistic": 82,
    "emnist_autoencoder": 10,
    "so_word": 6,
    "so_tag": 22,
}
OURS, FAR_BEHIND = "tff_fedopt", 1.3


def contestants(workload):
    """By name: the interpreter, the script and the settings to try."""
    torch, fedjax = (
        HERE.parent / ".peers" / name / "bin" / "python" for name in ("torch", "fedjax")
    )
    cores = len(os.sched_getaffinity(0))
    spread = [{"PROCS": n} for n in sorted({1, cores})]
    spread += [{"PROCS": cores, "PACKED": 1}] * (workload == "so_word")
    peers = {
        "pfl": (torch, "pfl_bench.py", spread),
        "torch_loop": (torch, "torch_loop.py", spread),
        "torch_compiled": (torch, "torch_loop.py", [{"PROCS": cores, "COMPILE": 1}]),
    }
    if workload in W.ORDINARY:
        return {OURS: (sys.executable, "ordinary_bench.py", [{}])} | peers
    return {
        OURS: (sys.executable, "tff_fedopt_bench.py", [{}]),
        **peers,
        "fedjax": (fedjax, "fedjax_bench.py", [{}]),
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
    peers = [results for name in runs if name != OURS for results in runs[name].values()]
    return median(own) > FAR_BEHIND * min(map(median, peers))


def measure(workload, clients, arguments):
    """Each contestant's runs at its best setting."""
    field = {k: v for k, v in contestants(workload).items() if k not in arguments.skip}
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


def product_rate(side=1500):
    """Operations a second, on all cores."""
    matrix = np.ones((side, side), np.float32)
    return 2 * side**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [*ordinary.SIZES, *W.WORKLOADS]
    parser.add_argument("--workloads", nargs="+", default=usual, choices=ROUNDS)
    parser.add_argument("--clients", nargs="+", type=int, default=[0], help="0: the workload's own")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rounds", type=int, help="with the warm-up: two, or one for 100 clients or more"
    )
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    arguments = parser.parse_args()
    print(
        "| Workload | Clients | Simulator | s a round | Range | x ours | Arithmetic | First, s "
        "| MB | Loss |\n" + "|---" * 10 + "|"
    )
    for clients in arguments.clients:
        for workload in arguments.workloads:
            results = measure(workload, clients, arguments)
            floor = results[OURS][0].get("flops_a_round", 0) / product_rate()
            for name, runs in results.items():
                times = [run["steady_s_per_round"] for run in runs]
                share = f"{floor / median(runs):.0%}" if floor else ""
                print(
                    f"| {workload} | {clients or 'own'} | {name} | {median(runs):.3g} "
                    f"| {min(times):.3g} to {max(times):.3g} "
                    f"| {median(runs) / median(results[OURS]):.2f} | {share} "
                    f"| {median(runs, 'first_round_s'):.2g} | {median(runs, 'peak_rss_mb'):.0f} "
                    f"| {median(runs, 'final_train_loss'):.5f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
