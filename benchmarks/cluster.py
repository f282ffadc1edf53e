"""One run on local one-core workers: the EMNIST CNN, 100 clients a round. Usage: ... DATA_DIR"""

import sys
import tempfile

import tff_fedopt

ROUNDS = 3

for workers in (1, 2, 3):
    with tempfile.TemporaryDirectory() as folder:
        run = tff_fedopt.train(
            task="emnist_character",
            data_dir=sys.argv[1],
            clients_per_round=100,
            total_rounds=ROUNDS,
            workers=workers,
            threads=1,
            root_output_dir=folder,
        )
        seconds = run.history["training_time_in_seconds"][2:].mean()
    traffic = {way: round(size / 1e6, 1) for way, size in run.summary["cluster_bytes"].items()}
    print(
        f"{workers} workers: {seconds:.2f} s a round, MB in all {traffic}, "
        f"{run.summary['weights_sha256'][:12]}"
    )
