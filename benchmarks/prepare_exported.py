"""Exports the workloads for a GPU host that has no TensorFlow. Usage: prepare_exported.py FOLDER

There, with JAX, PyTorch, pfl and FedJAX installed: python FOLDER/run.py --gpu --clients 0
Set PEER_CLIENTS to prepare another cohort size too.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import tff_fedopt_bench
import workloads as W
from clients import clients_of

import tff_fedopt
from tff_fedopt import files
from tff_fedopt.bundle import export, recording
from tff_fedopt.runtime import values

WIDEST = 128


def main(folder):
    tff_fedopt.set_execution_context("threads")
    shutil.copytree(Path(__file__).parent, folder, dirs_exist_ok=True)
    files.remove(folder / "lib")
    export.copy_code(folder / "lib")
    for w in W.WORKLOADS.values():
        data, place = clients_of(w), folder / "programs" / f"{w.name}-{w.clients_per_round}"
        model_fn, process, state = tff_fedopt_bench.build(w, data[0].element_spec)
        width = min(w.clients_per_round, WIDEST)
        cohort = [max(data, key=len)] * width
        files.remove(place)
        recording.record(process.next, [(state, cohort)], place / "next", width, sys.maxsize)
        evaluate, weights = tff_fedopt.build_fed_eval(model_fn), state.global_model_weights
        recording.record(evaluate, [(weights, cohort)], place / "evaluate", width, sys.maxsize)
        np.savez(place / "state.npz", *values.structure_for(process.state_type).split(state))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
