"""Jobs on dask.distributed clusters that listen on loopback."""

import json
import os
import socket
from contextlib import ExitStack

import distributed
import psutil
from process_support import (
    LARGE_SOURCE_CHUNK_COUNT,
    UPSCALE_ARGUMENTS,
    compute_uninterrupted_pixels,
    list_chunk_files,
    start_process,
    wait_until,
    write_large_source,
)
from support import assert_cog, compute_max_difference, load_pixels, read_raster, write_raster

from geosr import upscale_file
from geosr.execution import cluster

LOOPBACK_ARGUMENTS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def call_before_cluster_run(monkeypatch, action):
    original_run = cluster.ClusterScheduler.run_job

    def run_after_action(*args):
        action()
        original_run(*args)

    monkeypatch.setattr(cluster.ClusterScheduler, "run_job", run_after_action)


def test_job_finishes_after_a_worker_is_killed():
    expected = compute_uninterrupted_pixels()
    write_large_source()
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    worker_command = "dask", "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK_ARGUMENTS
    with ExitStack() as stack:
        stack.enter_context(start_process("dask", "scheduler", "--port", port, *LOOPBACK_ARGUMENTS))
        workers = [stack.enter_context(start_process(*worker_command)) for _ in range(2)]
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        process = stack.enter_context(start_process("geosr", *UPSCALE_ARGUMENTS, "--scheduler", address))
        wait_until(lambda: len(list_chunk_files()) >= 3)
        workers[0].kill()
        assert len(list_chunk_files()) < LARGE_SOURCE_CHUNK_COUNT
        assert json.loads(process.communicate(timeout=120)[0])["status"] == "done"
    assert_cog("in_x2.tif")
    assert compute_max_difference(read_raster("in_x2.tif"), expected) == 0
    assert sorted(os.listdir()) == ["in.tif", "in_x2.tif"]


def test_local_cluster_listens_on_loopback_only(run_geosr, monkeypatch):
    expected = read_raster(upscale_file(write_raster("in.tif", load_pixels(128, 1000, 1)), "expected.tif", 2))
    listening_addresses = set()

    def collect_listening_addresses():
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            connections = process.net_connections()
            listening_addresses.update(entry.laddr.ip for entry in connections if entry.status == "LISTEN")

    monkeypatch.setattr(cluster, "list_gpu_devices", lambda device: ["cpu", "cpu"])
    call_before_cluster_run(monkeypatch, collect_listening_addresses)
    run_geosr(*UPSCALE_ARGUMENTS, "--device", "cuda:0,1")
    assert listening_addresses == {"127.0.0.1"}
    assert compute_max_difference(read_raster("in_x2.tif"), expected) == 0


def test_job_fails_when_every_worker_is_lost(run_geosr, monkeypatch):
    write_large_source()
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **settings) as local_cluster:
        monkeypatch.setattr(cluster, "WORKER_LOSS_TIMEOUT_SECONDS", 0.5)
        call_before_cluster_run(monkeypatch, lambda: local_cluster.scale(0))
        result = run_geosr(*UPSCALE_ARGUMENTS, "--scheduler", local_cluster.scheduler_address, exit_code=1)
    assert "has had no workers" in result.stderr


def test_unreachable_scheduler_is_reported(assert_upscale_fails, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    address = f"tcp://127.0.0.1:{find_free_port()}"
    assert "scheduler" in assert_upscale_fails(write_raster("in.tif", load_pixels()), "--scheduler", address)
