"""Exports the workloads for a GPU host that has no TensorFlow, with what `threads` makes of them.

There, with JAX, PyTorch, pfl and FedJAX installed: python FOLDER/run_gpu.py
Set PEER_CLIENTS, here and there, for another cohort size.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import tff_fedopt_bench
import tree
import workloads as W
from clients import clients_of, sampled_change
from run_gpu import ROUNDS

import tff_fedopt
from tff_fedopt.backends.plan import values
from tff_fedopt.bundle import export, recording
from tff_fedopt.support import files

WIDEST = 128


def prepare(w, place, *, keep_expected):
    data = clients_of(w)
    model_fn, process, state = tff_fedopt_bench.build(w, data[0].element_spec)
    evaluate, weights = tff_fedopt.build_fed_eval(model_fn), state.global_model_weights
    width = min(w.clients_per_round, WIDEST)
    cohort = [max(data, key=len)] * width
    for name, computation, first in ("next", process.next, state), ("evaluate", evaluate, weights):
        files.remove(place / name)
        recording.record(computation, [(first, cohort)], place / name, width, sys.maxsize)
    # The host draws the initial weights again, which keeps the folder small.
    blank = process.set_model_weights(state, tree.map_structure(np.zeros_like, weights))
    np.savez_compressed(place / "state.npz", *values.structure_for(process.state_type).split(blank))
    if keep_expected:
        return
    changes = []
    for clients in w.schedule(ROUNDS):
        cohort = [data[client] for client in clients]
        state, _ = process.next(state, cohort)
        changes = changes or [sampled_change(weights.trainable, state)]
    loss = evaluate(state.global_model_weights, cohort).metrics["loss"]
    np.savez(place / "expected.npz", first_update=changes[0], loss=loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workloads", nargs="+", default=list(W.WORKLOADS), choices=W.WORKLOADS)
    parser.add_argument(
        "--keep_expected", action="store_true", help="do not train on threads again"
    )
    arguments = parser.parse_args()
    tff_fedopt.set_execution_context("threads")
    shutil.copytree(Path(__file__).parent, arguments.folder, dirs_exist_ok=True)
    files.remove(arguments.folder / "lib")
    export.copy_code(arguments.folder / "lib")
    for w in map(W.WORKLOADS.get, arguments.workloads):
        place = arguments.folder / "programs" / f"{w.name}-{w.clients_per_round}"
        prepare(w, place, keep_expected=arguments.keep_expected)


if __name__ == "__main__":
    main()
