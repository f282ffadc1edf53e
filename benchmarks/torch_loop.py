"""FedAdam as a plain PyTorch loop over clients. Usage: torch_loop.py WORKLOAD ROUNDS"""

import torch
import torch_models as M
import workloads as W


def main():
    w, rounds = W.parse_args()
    M.configure(M.CORES)
    model, clients, sizes = M.build(w), M.load_clients(w, rounds), w.sizes()
    batches = {c: W.split(data, w.batch_size) for c, data in clients.items()}
    params, adam = M.trainable(model), M.server_adam(w, model)
    server = [p.detach().clone() for p in params]
    pseudo_grad = [torch.zeros_like(p) for p in params]
    for p, g in zip(params, pseudo_grad, strict=True):
        p.grad = g
    schedule, clock = w.schedule(rounds), W.Clock(M.wait)

    clock.tick()
    M.warm_up(w, model, clients)
    for cohort in schedule:
        total = sizes[cohort].sum()
        torch._foreach_copy_(pseudo_grad, server)  # becomes server - weighted mean of clients
        for c in cohort:
            M.local_epoch(model, params, batches[c], w.client_lr)
            with torch.no_grad():
                torch._foreach_add_(pseudo_grad, params, alpha=-float(sizes[c] / total))
                torch._foreach_copy_(params, server)
        adam.step()
        with torch.no_grad():
            torch._foreach_copy_(server, params)
        clock.tick()
    W.report(f"torch_loop/{M.DEVICE}", w, clock, M.final_loss(w, rounds, model))


if __name__ == "__main__":
    main()
