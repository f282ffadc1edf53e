"""One run on local one-core workers, and on threads: the EMNIST CNN, 100 clients a round.

Usage: ... DATA_DIR. The threads show what a second core is worth on this machine.
"""

import sys
import tempfile

import tff_fedopt

RUN = {"task": "emnist_character", "clients_per_round": 100, "total_rounds": 3}
WAYS = [{"workers": count, "threads": 1} for count in (1, 2, 3)] + [{"threads": 1}, {"threads": 2}]

for way in WAYS:
    with tempfile.TemporaryDirectory() as folder:
        run = tff_fedopt.train(**RUN, **way, data_dir=sys.argv[1], root_output_dir=folder)
        seconds = run.history["training_time_in_seconds"][2:].mean()
    traffic = {name: size // 10**6 for name, size in run.summary.get("cluster_bytes", {}).items()}
    print(f"{way}: {seconds:.2f} s a round, MB {traffic}, {run.summary['weights_sha256'][:12]}")
