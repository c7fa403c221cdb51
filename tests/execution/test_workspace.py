"""Locking, chunk scheduling and publishing, including failures between the last chunk and the published output."""

import errno
import os
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import xarray
from filelock import Timeout
from support import SimulatedCrash, call_after_chunks, load_pixels, raise_crash, read_raster, write_raster

from geosr import DeviceError, ModelError, OutputError, upscale_file
from geosr.batch.runner import BatchRunner
from geosr.engine import render, step_executor
from geosr.execution import graph, workspace
from geosr.execution.workspace import Workspace
from geosr.options import Hardware, Options, OutputOptions

FAST_OPTIONS = {"scale": 2, "model": "bicubic", "chunk": 256, "threads": 1}


@pytest.mark.parametrize("runs_cleanup", [True, False], ids=["signal", "kill"])
def test_store_survives_interruption_between_its_two_renames(monkeypatch, runs_cleanup):
    source = write_raster("in.tif", load_pixels(16, 16))
    expected = xarray.open_zarr(upscale_file(source, "out.zarr", **FAST_OPTIONS)).load()
    original_replace = Path.replace

    def crash_when_publishing_store(path, destination):
        return raise_crash() if path.is_dir() else original_replace(path, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", crash_when_publishing_store)
        if not runs_cleanup:
            patch.setattr(Workspace, "clear_except_chunks", lambda _: None)
        with pytest.raises(SimulatedCrash):
            upscale_file(source, "out.zarr", overwrite=True, **FAST_OPTIONS)
    assert Path("out.zarr").exists() == runs_cleanup
    with call_after_chunks(1, raise_crash):
        upscale_file(source, "out.zarr", **FAST_OPTIONS)
    assert xarray.open_zarr("out.zarr").identical(expected)
    assert sorted(os.listdir()) == ["in.tif", "out.zarr"]


def test_lock_is_reacquired_if_previous_holder_unlinked_it(monkeypatch):
    original_acquire, locks = workspace._acquire_file_lock, []

    def acquire_and_unlink_once(path, *args):
        locks.append(original_acquire(path, *args))
        if len(locks) == 1:
            path.unlink()
        return locks[-1]

    monkeypatch.setattr(workspace, "_acquire_file_lock", acquire_and_unlink_once)
    with Workspace(Path("out.tif")).acquire_lock(blocking=False), pytest.raises(Timeout):
        Workspace(Path("out.tif")).acquire_lock(blocking=False).__enter__()


def test_stale_lock_file_beside_finished_output_is_removed():
    output = upscale_file(write_raster("in.tif", load_pixels()), **FAST_OPTIONS)
    Workspace(output).lock_path.touch()
    upscale_file("in.tif", **FAST_OPTIONS)
    assert sorted(os.listdir()) == ["in.tif", output.name]


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_filesystem_without_locks_is_rejected(assert_upscale_fails, monkeypatch, error_number):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    assert "without locks" in assert_upscale_fails(write_raster("a.tif", load_pixels()), "--model", "bicubic")


@pytest.mark.parametrize("scale", [2, 8])
def test_chunk_size_is_in_input_pixels(scale):
    with call_after_chunks(0, None) as written_chunks:
        upscale_file(write_raster("in.tif", load_pixels(8, 1100, 1)), **FAST_OPTIONS | {"scale": scale})
    assert len(written_chunks) == 5


def test_one_chunk_is_prefetched_while_another_is_computed(monkeypatch):
    events = []  # "read", or the index of the chunk whose subwindow was finished
    original_load, original_finish = step_executor.load_inputs, render._render_subwindow

    def record_load(roots, *args):
        if roots:
            events.append("read")
        return original_load(roots, *args)

    def record_finish(*args):
        events.append(args[-1].left // 4096)
        return original_finish(*args)

    monkeypatch.setattr(step_executor, "load_inputs", record_load)
    monkeypatch.setattr(render, "_render_subwindow", record_finish)
    upscale_file(write_raster("in.tif", load_pixels(600, 3072, 1)), scale=4, model="bicubic", chunk=1024, threads=2)
    chunk_indexes = [event for event in events if event != "read"]
    assert events[: len(chunk_indexes) // 3].count("read") == 2
    assert len(list(groupby(chunk_indexes))) <= 3 + 4  # the two threads may reorder a subwindow at each transition


@pytest.mark.parametrize(
    ("error", "expected_message", "retained_chunk_count"),
    [
        (OSError(errno.ENOSPC, "No space left"), "No space left.*run again to resume", 2),
        (OSError("the share is unavailable"), r"\(the share is unavailable\)\.$", 2),
        (ModelError("not finite"), "not finite", 0),  # the model's earlier chunks may be wrong too
    ],
)
def test_failure_is_reported_and_retains_valid_chunks(error, expected_message, retained_chunk_count):
    def raise_error():
        raise error

    source = write_raster("in.tif", load_pixels(64, 600, 1))
    with call_after_chunks(2, raise_error), pytest.raises((OutputError, ModelError), match=expected_message):
        upscale_file(source, **FAST_OPTIONS)
    assert len(list(Path().glob(".*.geosr/*/*"))) == retained_chunk_count


@pytest.mark.parametrize("task_name", ["write_chunk", "assemble_output"])
def test_worker_without_shared_storage_raises(monkeypatch, task_name):
    original_task = getattr(graph, task_name)

    def run_without_workspace(chunks, *args):
        chunks.directory.rename("moved")
        original_task(chunks, *args)

    monkeypatch.setattr(graph, task_name, run_without_workspace)
    with pytest.raises(DeviceError, match="shared storage"):
        upscale_file(write_raster("in.tif", load_pixels()), **FAST_OPTIONS)


def test_file_created_during_the_job_is_not_replaced():
    source, output = write_raster("in.tif", load_pixels()), Path("out.tif")
    with call_after_chunks(1, lambda: output.write_text("user file")), pytest.raises(OutputError, match="meanwhile"):
        upscale_file(source, output, **FAST_OPTIONS)
    assert output.read_text() == "user file"


@pytest.mark.parametrize(("check_interval", "discarded_chunk_count"), [(0, 1), (999, 6)])
def test_job_restarts_if_named_input_is_replaced(monkeypatch, check_interval, discarded_chunk_count):
    monkeypatch.setattr("geosr.execution.writing.SOURCE_CHECK_INTERVAL_SECONDS", check_interval)
    for name, value in (("a.tif", 1000), ("new.tif", 3000)):
        write_raster(name, np.full((1, 300, 600), value, "uint16"))
    with call_after_chunks(1, lambda: os.replace("new.tif", "a.tif")) as written_chunks:
        output = upscale_file("a.tif", **FAST_OPTIONS)
    assert (read_raster(output) == 3000).all()
    assert len(written_chunks) == discarded_chunk_count + 6


def test_progress_counts_every_value_once_across_a_resume():
    source = write_raster("in.tif", load_pixels(64, 600, 2))
    with call_after_chunks(1, raise_crash), pytest.raises(SimulatedCrash):
        upscale_file(source, **FAST_OPTIONS)
    initial_counts, increments = [], []

    def start_progress(name, finished_count, total_count):
        initial_counts.append((finished_count, total_count))
        return increments.append

    with BatchRunner(Options(scale=2, model="bicubic"), Hardware(chunk=256, threads=1), OutputOptions()) as runner:
        (result,) = runner.run(runner.resolve_inputs([str(source)]), start_progress)
    ((finished_count, total_count),) = initial_counts
    assert result.status == "done"
    assert total_count == 2 * 128 * 1200
    assert finished_count > 0
    assert finished_count + sum(increments) == total_count
