"""Compiles each workload's round, and each algorithm's, for a GPU that need not be here.

Needs the `cuda` extra. It shows no time, and XLA cannot try out its kernels as it would on a card.
"""

import argparse
import collections
import os
import re
import sys
import time

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import tff_fedopt_bench
import workloads as W
from clients import clients_of
from jax.experimental import topologies

import tff_fedopt
from tff_fedopt import algorithms
from tff_fedopt.bundle import recording

CARDS = {"h100": (9, 132, 80), "b200": (10, 148, 180)}
"""Compute capability, multiprocessors and gigabytes."""
ALGORITHMS = [
    name for name in vars(algorithms) if name.startswith("build_") and name != "build_fed_opt"
]
NEEDS = {"build_fed_prox": {"proximal_strength": 0.1}}
KERNELS = {"fusion", "custom-call", "copy", "sort"}
TRIPS = {"conditional", "infeed", "outfeed", "send", "recv"}


def sharding_on(card):
    major, cores, gigabytes = CARDS[card]
    limits = {
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "threads_per_core_limit": 2048,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": 227 << 10,
        "shared_memory_per_core": 228 << 10,
        "registers_per_core_limit": 1 << 16,
        "registers_per_block_limit": 1 << 16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65535,
        "block_dim_limit_z": 65535,
        "core_count": cores,
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.9,
        "l2_cache_size": 50 << 20,
        "memory_bandwidth": 3 * 10**12,
        "device_memory_size": gigabytes * 10**9,
        "cuda_compute_capability": f"{{ major: {major} }}",
    }
    target = (
        f"gpu_device_info {{ {' '.join(f'{name}: {value}' for name, value in limits.items())} }} "
        'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }'
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def count(text):
    """Kernels and trips to the host: in one step of the largest loop, and in the whole program."""
    computations = re.findall(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", text, re.MULTILINE)
    bodies = {name: body for _, name, body in computations}
    (entry,) = (name for is_entry, name, _ in computations if is_entry)

    def launches(name):
        total = collections.Counter()
        for line in bodies[name].splitlines():
            op = re.search(r" ([a-z-]+)\(", line.partition(" = ")[2])[1]
            if op == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                inner = launches(re.search(r"body=%([^\s,]+)", line)[1])
                total += {kind: n * int(trips[1] if trips else 1) for kind, n in inner.items()}
                total["trips"] += not trips
            elif op == "call":
                total += launches(re.search(r"to_apply=%([^\s,]+)", line)[1])
            else:
                total["kernels"] += op in KERNELS
                total["trips"] += op in TRIPS or "callback" in line.partition("metadata")[0]
        return total

    loops = [launches(name) for name in re.findall(r"body=%([^\s,]+)", bodies[entry])]
    return max(loops, key=lambda loop: loop["kernels"]), launches(entry)


def rounds(workloads, names):
    """A name, a computation and its arguments, for each row."""
    for w in map(W.WORKLOADS.get, workloads):
        data = clients_of(w)
        _, process, state = tff_fedopt_bench.build(w, data[0].element_spec)
        yield w.name, process.next, (state, [max(data, key=len)] * w.clients_per_round)
    w = W.WORKLOADS["emnist_logistic"]
    cohort = clients_of(w)[:10]
    model_fn = tff_fedopt_bench.build(w, cohort[0].element_spec)[0]
    for name in names:
        process = getattr(algorithms, name)(
            model_fn, client_learning_rate=0.1, **NEEDS.get(name, {})
        )
        states = [[process.initial_client_state(0.1)] * 10] if process.client_state_bytes else []
        yield name, process.next, (process.initialize(), cohort, *states)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", default=["h100"], choices=CARDS)
    parser.add_argument("--workloads", nargs="*", default=list(W.WORKLOADS), choices=W.WORKLOADS)
    parser.add_argument("--algorithms", nargs="*", default=ALGORITHMS, choices=ALGORITHMS)
    arguments = parser.parse_args()
    tff_fedopt.set_execution_context("threads")
    options = {"xla_gpu_autotune_level": 0}
    print("| Round | Card | Kernels a step | Trips in a step | Kernels | MB | Compiling, s |")
    print("|---" * 7 + "|")
    for name, computation, call in rounds(arguments.workloads, arguments.algorithms):
        ((signature, function),) = recording.traced(computation, [call], len(call[1]), sys.maxsize)[
            1
        ].items()
        for card in arguments.cards:
            started = time.perf_counter()
            with jax.enable_x64():
                shapes = recording.shapes_of(signature, sharding_on(card))
                compiled = function.lower(*shapes).compile(compiler_options=options)
            (step, whole), memory = count(compiled.as_text()), compiled.memory_analysis()
            print(
                f"| {name} | {card} | {step['kernels']} | {step['trips']} | {whole['kernels']} "
                f"| {(memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6:.0f} "
                f"| {time.perf_counter() - started:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
