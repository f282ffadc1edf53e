"""DistilBERT with LoRA: our rounds beside PyTorch with peft, and our memory beside plain Keras's.

Run it with no argument; `make bench` makes the peers' environment. Each contestant is a process.
"""

import concurrent.futures
import multiprocessing
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/distilbert_lora.py"
ROUNDS, CLIENTS, BATCH, STEPS, TOKENS, CLASSES = 5, 4, 8, 2, 24, 4
RATE = 0.01
TEXTS = [
    " ".join(["coffee", "qubit", "beer", "proof"][n % 4] for _ in range(30))
    for n in range(BATCH * STEPS)
]
LABELS = np.arange(BATCH * STEPS) % CLASSES


def ours(clients=CLIENTS, rounds=ROUNDS):
    import tff_fedopt

    with tempfile.TemporaryDirectory() as folder:
        data = dict.fromkeys(range(clients), (TEXTS, LABELS))
        run = tff_fedopt.train(
            model=f"{EXAMPLE}:distilbert",
            clients=data,
            test=data[0],
            validation=data[0],
            clients_per_round=clients,
            client_batch_size=BATCH,
            client_learning_rate=RATE,
            total_rounds=rounds,
            root_output_dir=folder,
        )
        return run.history["training_time_in_seconds"].dropna().to_numpy()


def plain_keras():
    model = runpy.run_path(str(EXAMPLE))["distilbert"]((), CLASSES)
    model.fit(TEXTS, LABELS, batch_size=BATCH, epochs=2, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")


def _peft(threads, clients):
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    name = "distilbert/distilbert-base-uncased"
    trunk = transformers.AutoModel.from_pretrained(name)
    trunk = peft.get_peft_model(
        trunk, peft.LoraConfig(r=2, target_modules=["q_lin", "v_lin"])
    ).train()
    head = torch.nn.Sequential(
        torch.nn.Linear(768, 32), torch.nn.ReLU(), torch.nn.Linear(32, CLASSES)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(TEXTS, max_length=TOKENS, truncation=True, return_tensors="pt")["input_ids"]
    own = [p for p in (*trunk.parameters(), *head.parameters()) if p.requires_grad]
    server = [p.detach().clone() for p in own]
    sgd, adam, seconds = torch.optim.SGD(own, RATE), torch.optim.Adam(server, 0.01, eps=1e-3), []
    for _ in range(ROUNDS):
        started, updates = time.perf_counter(), [torch.zeros_like(p) for p in own]
        for _ in range(clients):
            with torch.no_grad():
                torch._foreach_copy_(own, server)
            for x, y in zip(tokens.split(BATCH), torch.tensor(LABELS).split(BATCH), strict=True):
                sgd.zero_grad()
                logits = head(trunk(x, attention_mask=x > 0).last_hidden_state[:, 0])
                torch.nn.functional.cross_entropy(logits, y).backward()
                sgd.step()
            with torch.no_grad():
                torch._foreach_add_(updates, torch._foreach_sub(server, own), alpha=1 / clients)
        for p, update in zip(server, updates, strict=True):
            p.grad = update
        adam.step()
        seconds.append(time.perf_counter() - started)
    return seconds


def peft_on_two_threads():
    return _peft(2, CLIENTS)


def peft_in_two_processes():
    """Each has half the clients, and is spared any exchange with the other."""
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        return np.max(list(pool.map(_peft, [1, 1], [CLIENTS // 2] * 2)), axis=0)


CONTESTANTS = {
    "ours": ours,
    "peft_on_two_threads": peft_on_two_threads,
    "peft_in_two_processes": peft_in_two_processes,
    "plain_keras": plain_keras,
    "ours_with_2_clients": lambda: ours(2, 2),
    "ours_with_50_clients": lambda: ours(50, 1),
}

if __name__ == "__main__" and sys.argv[1:]:
    seconds = CONTESTANTS[sys.argv[1]]()
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    steady = f"{np.median(seconds[1:]):.2f} s a round, " if np.size(seconds) == ROUNDS else ""
    print(f"{sys.argv[1]}: {steady}peak {peak >> 10} MB in one process")
elif __name__ == "__main__":
    for name in CONTESTANTS:
        python = ROOT / ".peers/torch/bin/python" if "peft" in name else sys.executable
        subprocess.run([python, __file__, name], check=True, stderr=subprocess.DEVNULL)
