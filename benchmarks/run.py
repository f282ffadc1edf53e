"""Times tff_fedopt beside its peers, taking turns, and prints a Markdown table.

Each peer runs at each of its settings, and is shown at its best. The quartiles are of the ratios
of single rounds. The final loss shows that all did the same work: the CNN's differs by dropout, and
stock TFF's by where its Adam puts epsilon. "Arithmetic" is the share of a round that its plain
products would take at the rate of NumPy's large matrix product. Winograd's tiles need fewer.
"""

import argparse
import os
import sys
import timeit
from pathlib import Path

import numpy as np
import ordinary
import turns
import workloads as W

HERE = Path(__file__).resolve().parent
ROUNDS = dict.fromkeys(W.ORDINARY, 22) | {
    "recommender": 96,
    "recommender_tuned": 96,
    "emnist_cnn": 12,
    "emnist_logistic": 160,
    "emnist_autoencoder": 22,
    "so_word": 8,
    "so_tag": 64,
}
TURNS = 16  # at least, where there are as many rounds
OURS, STEADY = "tff_fedopt", "steady_s_per_round"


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


def measure(workload, clients, arguments):
    """Each contestant's result at its best setting."""
    rounds = arguments.rounds or (4 if clients else ROUNDS[workload])
    names, entries = [], []
    for name, (python, script, settings) in contestants(workload).items():
        for options in settings if name not in arguments.skip else ():
            names.append(name)
            command = [python, HERE / script, workload, str(rounds)]
            entries.append((command, options | {"CLIENTS": clients}))
    runs = turns.results(entries, max(1, rounds // TURNS))
    if not all(runs):
        sys.exit(f"A contestant failed on {workload}.")
    ranked = sorted(zip(names, runs, strict=True), key=lambda pair: -pair[1][STEADY])
    return dict.fromkeys(names) | dict(ranked)


def product_rate(side=1500):
    """Operations a second, on all cores."""
    matrix = np.ones((side, side), np.float32)
    return 2 * side**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [*ordinary.SIZES, *W.WORKLOADS]
    parser.add_argument("--workloads", nargs="+", default=usual, choices=ROUNDS)
    parser.add_argument("--clients", nargs="+", type=int, default=[0], help="0: the workload's own")
    parser.add_argument(
        "--rounds", type=int, help="with the warm-up: two, or one for 100 clients or more"
    )
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    arguments = parser.parse_args()
    print(
        "| Workload | Clients | Simulator | s a round | x ours | Quartiles | Arithmetic | First, s "
        "| MB | Loss |\n" + "|---" * 10 + "|"
    )
    for clients in arguments.clients:
        for workload in arguments.workloads:
            results = measure(workload, clients, arguments)
            ours = results[OURS]
            floor = ours.get("flops_a_round", 0) / product_rate()
            for name, run in results.items():
                ratios = np.divide(run["steady_rounds_s"], ours["steady_rounds_s"])
                share = f"{floor / run[STEADY]:.0%}" if floor else ""
                print(
                    f"| {workload} | {clients or 'own'} | {name} | {run[STEADY]:.3g} "
                    f"| {run[STEADY] / ours[STEADY]:.2f} "
                    "| {:.2f} to {:.2f} ".format(*np.percentile(ratios, [25, 75]))
                    + f"| {share} | {run['first_round_s']:.2g} | {run['peak_rss_mb']} "
                    f"| {run['final_train_loss']:.5f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
