"""One run on several workers. Every cluster here is on the loopback address."""

import contextlib
import os
import re
import signal
import socket
import ssl
import subprocess
import threading

import dask
import distributed
import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.backends import clusters, contexts
from tff_fedopt.backends.cluster import tree

RUN = {"task": "digits", "algorithm": "fedadam+scaffold", "total_rounds": 4, "threads": 1}


@given(st.lists(st.integers(0, 500), min_size=1, max_size=300), st.integers(1, 9))
def test_any_number_of_workers_adds_in_the_same_order_and_sends_few_sums(costs, count):
    terms = np.random.default_rng(0).lognormal(0, 5, (len(costs), 50)).astype("f")
    leaves = tree.paths(costs)

    def total(shares):
        whole = tree.PartialSums([(50,)])
        for share in shares:
            own = tree.PartialSums([(50,)])
            for client in share:
                own.add(leaves[client], [terms[client]])
            assert len(own.sums) <= 8
            for path, sums in own.sums.items():
                whole.add(path, sums)
        assert list(whole.sums) == [""]
        return whole.sums[""][0]

    shares = tree.shares(leaves, costs, count)
    assert len(shares) <= count
    np.testing.assert_array_equal(total(shares[::-1]), total([range(len(costs))]))
    np.testing.assert_allclose(total(shares), terms.sum(0, "d"), rtol=1e-5)


@contextlib.contextmanager
def cluster_of(workers, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    quiet = {"threads_per_worker": 1, "memory_limit": 0, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=workers, **loopback, **quiet, **options) as cluster,
        clusters.connected(cluster.scheduler_address, []) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    """Without TLS, under which Dask can drop a sound connection when another one breaks."""
    with cluster_of(3) as client:
        yield client


def test_traffic_does_not_grow_with_the_cohort_and_what_cannot_be_spread_is_named(client, tmp_path):
    from tff_fedopt.commands.train import prepared
    from tff_fedopt.experiment.settings.resolve import resolve

    given = {"task": "digits", "num_clients": 80, "scheduler": client.scheduler.address}
    with (
        prepared(resolve(given | {"clients_per_round": 80})) as experiment,
        contexts.using(None) as context,
    ):
        data, totals = experiment.federation.cohort(1)[1], []
        for size in 12, 12, 72:
            before = context.traffic.total()
            experiment.process.next(experiment.initial_state, data[:size])
            totals.append(context.traffic.total() - before)
        model_bytes = sum(w.nbytes for w in experiment.initial_state.global_model_weights.trainable)
        assert totals[2] - totals[1] < 60 * model_bytes / 15
        with pytest.raises(InputError, match=r"tf\.data\.Dataset cannot be sent"):
            experiment.process.next(experiment.initial_state, helpers.datasets([data[0].arrays]))
    with pytest.raises(InputError, match="Only sums can be spread"):
        tff_fedopt.train(**given, algorithm="median", root_output_dir=tmp_path)


def test_the_manuals_tls_trains_and_turns_away_a_client_without_the_certificate(tmp_path):
    page = (helpers.ROOT / "docs/clusters.md").read_text()
    script = page.partition("## TLS")[2].partition("```sh\n")[2].partition("```")[0]
    shell = subprocess.run(
        ["bash", "-ec", script + "env"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    variables = dict(re.findall(r"^(DASK_DIS\w+)=(.*)", shell.stdout, re.M))
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    with (
        dask.config.set(dask.config.merge(dask.config.config, dask.config.collect_env(variables))),
        cluster_of(1, protocol="tls://", security=distributed.Security()) as client,
    ):
        address = client.scheduler.address
        run = tff_fedopt.train(
            task="digits", total_rounds=1, scheduler=address, root_output_dir=tmp_path
        )
        assert address.startswith("tls://") and run.summary["backend"] == "cluster"
        plain = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 5)
        with (
            pytest.raises((ssl.SSLError, ConnectionResetError)),
            stranger.wrap_socket(plain) as line,
        ):
            line.recv(1)


def test_the_weights_do_not_depend_on_the_workers_or_on_losing_one(client, tmp_path):
    def kill_soon(number, _):
        if number == 2:
            threading.Timer(0.01, os.kill, [victim, signal.SIGKILL]).start()

    def trained(**more):
        return tff_fedopt.train(**RUN, root_output_dir=tmp_path, **more)

    address = client.scheduler.address
    three = trained(scheduler=address)
    helpers.assert_close(three.model.get_weights(), trained().model.get_weights(), 1e-4)
    processes = client.run(os.getpid)
    victim = processes.pop(min(processes))
    runs = [three, trained(scheduler=address, callback=kill_soon)]
    client.retire_workers([max(processes)], close_workers=True)
    runs.append(trained(scheduler=address))
    assert runs[-1].summary["device"] != three.summary["device"] == "3 Dask workers"
    assert len({run.summary["weights_sha256"] for run in runs}) == 1
