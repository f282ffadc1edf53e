"""FedAdam in Apple's pfl-research, PyTorch backend. Usage: pfl_bench.py WORKLOAD ROUNDS

PEER_PROCS=N uses pfl's multi-process simulation, with the cores split between workers.
"""

import asyncio
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time

import workloads as W

PROCS = W.option("PROCS", 1)


def launch_workers():
    """What torchrun does, but meeting through a file, so there is no listener or name lookup."""
    with tempfile.TemporaryDirectory() as tmp:
        env = dict(
            os.environ,
            TORCHELASTIC_RUN_ID="peer",
            WORLD_SIZE=str(PROCS),
            LOCAL_RANK="0",
            GLOO_SOCKET_IFNAME="lo",
            PEER_STORE=f"file://{tmp}/store",
        )
        workers = [
            subprocess.Popen([sys.executable, *sys.argv], env=dict(env, RANK=str(r)))
            for r in range(PROCS)
        ]
        try:
            while None in (codes := [p.poll() for p in workers]) and not any(codes):
                time.sleep(0.5)
        finally:
            for p in workers:
                p.kill()
    return int(any(codes))


def main(w, rounds):
    import torch
    import torch_models as M

    asyncio.set_event_loop(asyncio.new_event_loop())  # pfl expects one; Python 3.14 makes none
    rank = int(os.environ["RANK"]) if PROCS > 1 else 0
    M.configure(max(1, M.CORES // PROCS))
    if PROCS > 1:  # pfl joins the group on import; gloo also lets workers share one GPU
        init = torch.distributed.init_process_group
        torch.distributed.init_process_group = lambda backend: init(
            "gloo", os.environ["PEER_STORE"], rank=rank, world_size=PROCS
        )
    os.environ["PFL_PYTORCH_DEVICE"] = str(M.DEVICE)  # saves a device probe per tensor

    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import federated_dataset
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    meet = torch.distributed.barrier if PROCS > 1 else lambda: None
    net, clients, clock = M.build(w), M.load_clients(w, rounds), W.Clock(M.wait, rank == 0, meet)
    torch.manual_seed(rank)
    net.metrics = lambda *batch: {}
    model = PyTorchModel(
        net, functools.partial(torch.optim.SGD, foreach=M.CUDA), M.server_adam(w, M.trainable(net))
    )
    model.evaluate = lambda *args: (
        Metrics()
    )  # pfl always evaluates in round 0; we time training only
    datasets = {c: Dataset(data, user_id=str(c)) for c, data in clients.items()}
    trained = []

    def make_dataset(c):
        trained.append(c)
        return datasets[c]

    # With several workers, pfl draws 10,000 users ahead; keep that off the timed rounds.
    federated_dataset._INITIAL_USER_SAMPLES_CACHE_SIZE = 100
    schedule = w.schedule(rounds)
    order = itertools.cycle(itertools.chain(*schedule))
    data = federated_dataset.FederatedDataset(
        make_dataset, lambda: next(order), dict(enumerate(w.sizes().tolist()))
    )

    class Timer(TrainingProcessCallback):
        def on_train_begin(self, *, model):
            clock.tick()
            M.warm_up(w, net, clients)
            return Metrics()

        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            clock.tick()
            per_round.append(trained[:])
            trained.clear()
            return False, Metrics()

    per_round = []
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds + 1,
            train_cohort_size=w.clients_per_round,
            val_cohort_size=None,
        ),
        SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=w.client_lr, local_batch_size=w.batch_size
        ),
        callbacks=[Timer()],
        send_metrics_to_platform=False,
    )

    results = [(per_round, W.peak_rss_mb())] * PROCS
    if PROCS > 1:
        torch.distributed.all_gather_object(results, results[0])
        torch.distributed.destroy_process_group()
    for r, cohort in enumerate(schedule):
        assert sorted(c for seen, _ in results for c in seen[r]) == sorted(cohort), (
            f"round {r} left the schedule"
        )
    if rank == 0:
        W.report(
            f"pfl/{M.DEVICE}/procs{PROCS}",
            w,
            clock,
            M.final_loss(w, rounds, net),
            sum(m for _, m in results),
        )


if __name__ == "__main__":
    args = W.parse_args()
    sys.exit(launch_workers() if PROCS > 1 and "PEER_STORE" not in os.environ else main(*args))
