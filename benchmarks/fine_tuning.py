"""DistilBERT with LoRA: our rounds beside PyTorch with peft, and our memory beside plain Keras's.

Run it with no argument; `make bench` makes the peers' environment. Each contestant is a process,
and the timed ones take turns round by round.
"""

import multiprocessing
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import turns
import workloads as W

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/distilbert_lora.py"
ROUNDS, CLIENTS, BATCH, STEPS, TOKENS, CLASSES = 12, 4, 8, 2, 24, 4
RATE = 0.01
TEXTS = [
    " ".join(["coffee", "qubit", "beer", "proof"][n % 4] for _ in range(30))
    for n in range(BATCH * STEPS)
]
LABELS = np.arange(BATCH * STEPS) % CLASSES


def ours(clients=CLIENTS, rounds=ROUNDS):
    import tff_fedopt

    clock = W.Clock()
    with tempfile.TemporaryDirectory() as folder:
        data = dict.fromkeys(range(clients), (TEXTS, LABELS))
        clock.tick()
        tff_fedopt.train(
            model=f"{EXAMPLE}:distilbert",
            clients=data,
            test=data[0],
            validation=data[0],
            clients_per_round=clients,
            client_batch_size=BATCH,
            client_learning_rate=RATE,
            total_rounds=rounds,
            rounds_per_eval=rounds + 1,
            root_output_dir=folder,
            callback=lambda *_: clock.tick(),
        )
    return clock.times


def plain_keras():
    model = runpy.run_path(str(EXAMPLE))["distilbert"]((), CLASSES)
    model.fit(TEXTS, LABELS, batch_size=BATCH, epochs=2, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")
    return []


def _peft(threads, clients, clock):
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
    sgd, adam = torch.optim.SGD(own, RATE), torch.optim.Adam(server, 0.01, eps=1e-3)
    clock.tick()
    for _ in range(ROUNDS):
        updates = [torch.zeros_like(p) for p in own]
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
        clock.tick()
    return clock.times


def peft_on_two_threads():
    return _peft(2, CLIENTS, W.Clock())


def peft_in_two_processes():
    """Each has half the clients, and is spared any exchange with the other."""
    forking = multiprocessing.get_context("fork")
    meet = forking.Barrier(2, timeout=600).wait
    forking.Process(target=_peft, args=(1, CLIENTS // 2, W.Clock(meet, False, meet))).start()
    return _peft(1, CLIENTS // 2, W.Clock(meet, True, meet))


TIMED = {run.__name__: run for run in (ours, peft_on_two_threads, peft_in_two_processes)}
FOR_MEMORY = {
    "plain_keras": plain_keras,
    "ours_with_2_clients": lambda: ours(2, 2),
    "ours_with_50_clients": lambda: ours(50, 1),
}


def report(names):
    torch = ROOT / ".peers/torch/bin/python"
    commands = [[torch if "peft" in name else sys.executable, __file__, name] for name in names]
    for result in turns.results([(command, {}) for command in commands], 1):
        if result is None:
            sys.exit("A contestant failed.")
        steady = result["seconds"][W.WARMUP_ROUNDS :]
        speed = f"{np.mean(steady):.2f} s a round, " if steady else ""
        print(f"{result['peer']}: {speed}peak {result['peak']:.0f} MB in one process", flush=True)


if __name__ == "__main__" and sys.argv[1:]:
    seconds = (TIMED | FOR_MEMORY)[sys.argv[1]]()
    W.announce(sys.argv[1], seconds=seconds, peak=W.peak_rss_mb())
elif __name__ == "__main__":
    report(TIMED)
    report(FOR_MEMORY)
