"""FedAdam as a plain PyTorch loop over clients. Usage: torch_loop.py WORKLOAD ROUNDS

PEER_PROCS=N forks N workers, which share the cores and take the largest waiting client in turn.
PEER_COMPILE=1 puts full batches through torch.compile.
"""

import multiprocessing

import torch
import torch_models as M
import workloads as W

PROCS = W.option("PROCS", 1)


def serve(w, rounds, rank, server, totals, claimed, together):
    """Trains a share of each cohort. The first worker is also the server, and gives the clock."""
    M.configure(max(1, M.CORES // PROCS))
    model, clients, sizes = M.build(w), M.load_clients(w, rounds), w.sizes()
    batches = {c: W.split(data, w.batch_size) for c, data in clients.items()}
    params, total, adam = M.trainable(model), totals[rank], M.server_adam(w, server)
    for weight, gradient in zip(server, total, strict=True):
        weight.grad = gradient
    clock = W.Clock(M.wait, rank == 0, together.wait)

    def waiting(cohort):
        while True:
            with claimed.get_lock():
                turn, claimed.value = claimed.value, claimed.value + 1
            if turn >= len(cohort):
                return
            yield cohort[turn]

    clock.tick()
    M.warm_up(w, model, clients)
    together.wait()
    for cohort in w.schedule(rounds):
        with torch.no_grad():  # the totals add up to the server's weights minus the clients' mean
            torch._foreach_zero_(total) if rank else torch._foreach_copy_(total, server)
        for c in waiting(sorted(cohort, key=lambda c: -sizes[c])):
            with torch.no_grad():
                torch._foreach_copy_(params, server)
            M.local_epoch(model, params, batches[c], w.client_lr)
            with torch.no_grad():
                torch._foreach_add_(total, params, alpha=-float(sizes[c] / sizes[cohort].sum()))
        together.wait()
        if rank == 0:
            for other in totals[1:]:
                torch._foreach_add_(total, other)
            adam.step()
            claimed.value = 0
        together.wait()
        clock.tick()
    with torch.no_grad():
        torch._foreach_copy_(params, server)
    return clock, model


def main():
    w, rounds = W.parse_args()
    torch.set_num_threads(1)  # no thread may start before the fork
    server = [p.detach().clone().share_memory_() for p in M.trainable(M.build(w))]
    totals = [[p.clone().share_memory_() for p in server] for _ in range(PROCS)]
    forking = multiprocessing.get_context("fork")
    shared = server, totals, forking.Value("i"), forking.Barrier(PROCS, timeout=600)
    for rank in range(1, PROCS):
        forking.Process(target=serve, args=(w, rounds, rank, *shared), daemon=True).start()
    clock, model = serve(w, rounds, 0, *shared)
    loss = M.final_loss(w, rounds, model)
    W.report(f"torch_loop/{M.DEVICE}/procs{PROCS}", w, clock, loss, PROCS * W.peak_rss_mb())


if __name__ == "__main__":
    main()
