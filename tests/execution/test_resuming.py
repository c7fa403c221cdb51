"""Killed runs, concurrent runs and full disks."""

import json
import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from process_support import (
    LARGE_SOURCE_CHUNK_COUNT,
    UPSCALE_ARGUMENTS,
    compute_uninterrupted_pixels,
    list_chunk_files,
    start_process,
    wait_until,
    write_large_source,
)
from support import (
    SimulatedCrash,
    call_after_chunks,
    compute_max_difference,
    load_pixels,
    raise_crash,
    read_raster,
    write_raster,
)

from geosr import upscale_file
from geosr.execution.workspace import Workspace


def interrupt_run(signal_number, chunk_count):
    """Start the command, and send it a signal shortly after `chunk_count` chunks exist."""
    with start_process("geosr", *UPSCALE_ARGUMENTS) as process:
        wait_until(lambda: len(list_chunk_files()) >= chunk_count)
        time.sleep(random.Random(chunk_count).uniform(0, 0.05))
        process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=60)
    assert "Traceback" not in stderr
    assert process.returncode in (-signal_number, 128 + signal_number)


def test_run_resumes_after_any_signal_and_rewrites_corrupt_chunks(run_geosr):
    expected = compute_uninterrupted_pixels()
    write_large_source()
    interruptions = (signal.SIGKILL, 1), (signal.SIGTERM, 4), (signal.SIGINT, 7), (signal.SIGKILL, 10)
    for signal_number, chunk_count in interruptions:
        interrupt_run(signal_number, chunk_count)
        assert not Path("in_x2.tif").exists()
    truncated_chunk, corrupted_chunk, *intact_chunks = sorted(list_chunk_files())
    os.truncate(truncated_chunk, truncated_chunk.stat().st_size // 2)
    with corrupted_chunk.open("r+b") as file:
        file.seek(5000)
        file.write(b"corrupt")
    with call_after_chunks(0, None) as written_chunks:
        assert "resuming" in run_geosr(*UPSCALE_ARGUMENTS).stderr
    assert len(written_chunks) == LARGE_SOURCE_CHUNK_COUNT - len(intact_chunks)
    assert compute_max_difference(read_raster("in_x2.tif"), expected) == 0
    assert sorted(os.listdir()) == ["in.tif", "in_x2.tif"]


@pytest.mark.parametrize("change", ["nothing", "source", "options", "backend", "automatic precision"])
def test_chunks_are_reused_only_by_an_identical_job(run_geosr, monkeypatch, change):
    pixels = load_pixels(64, 600, 1)
    first_run_arguments = {"options": ["--tile", 64], "backend": ["--backend", "torch"]}.get(change, [])
    write_raster("in.tif", pixels + np.uint16(500 if change == "source" else 0))
    with monkeypatch.context() as patch, call_after_chunks(2, raise_crash):
        if change == "automatic precision":  # as on another machine
            patch.setattr("geosr.engine.runtime.Runtime.select_precision", lambda *_: "float16")
        with pytest.raises(SimulatedCrash):
            run_geosr(*UPSCALE_ARGUMENTS, "--threads", 1, *first_run_arguments)
    assert len(list_chunk_files()) == 2
    if change == "source":
        write_raster("in.tif", pixels)
    has_resumed = "resuming" in run_geosr(*UPSCALE_ARGUMENTS).stderr
    assert has_resumed == (change == "nothing")
    expected = read_raster(upscale_file("in.tif", "uninterrupted.tif", 2))
    assert compute_max_difference(read_raster("in_x2.tif"), expected) == 0


def test_concurrent_runs_write_the_output_once():
    write_raster("in.tif", load_pixels(128, 1000, 1))
    with start_process("geosr", *UPSCALE_ARGUMENTS) as first, start_process("geosr", *UPSCALE_ARGUMENTS) as second:
        statuses = [json.loads(process.communicate(timeout=90)[0])["status"] for process in (first, second)]
    assert sorted(statuses) == ["done", "skipped"]
    assert sorted(os.listdir()) == ["in.tif", "in_x2.tif"]


def test_locked_output_is_processed_last():
    write_raster("a.tif", load_pixels())
    write_raster("b.tif", load_pixels())
    with ExitStack() as stack:
        with Workspace(Path("a_x4.tif").absolute()).acquire_lock(blocking=False):
            command = "geosr", "upscale", "a.tif", "b.tif", "-m", "bicubic", "--json"
            process = stack.enter_context(start_process(*command))
            assert json.loads(process.stdout.readline())["input"] == "b.tif"
            assert not Path("a_x4.tif").exists()
        assert json.loads(process.communicate(timeout=60)[0])["status"] == "done"


@pytest.fixture
def resize_disk(tmp_path):
    """A function that resizes a 1 MB tmpfs, which is mounted at `disk`."""
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", mount_point], capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", mount_point], check=True)
    subprocess.run(["umount", mount_point], check=True)


def test_full_disk_is_predicted_or_resumed_from(resize_disk, run_geosr, monkeypatch):
    expected = read_raster(upscale_file(write_large_source(), "expected.tif", 2, model="bicubic"))
    arguments = *UPSCALE_ARGUMENTS, "--model", "bicubic", "-o", "disk/"
    assert "too little disk" in run_geosr(*arguments, exit_code=1).stderr
    assert not os.listdir("disk")
    # Without the check, the run behaves as if another program filled the disk after it had started.
    monkeypatch.setattr("geosr.execution.writing.check_disk_space", lambda *_: None)
    for size, chunk_counts in (("2m", range(1, LARGE_SOURCE_CHUNK_COUNT)), ("12m", [LARGE_SOURCE_CHUNK_COUNT])):
        resize_disk(size)
        assert "No space left" in run_geosr(*arguments, exit_code=1).stderr
        assert len(list_chunk_files("disk")) in chunk_counts
        assert not Path("disk/in_x2.tif").exists()
    resize_disk("30m")
    assert "resuming at 100%" in run_geosr(*arguments).stderr
    assert os.listdir("disk") == ["in_x2.tif"]
    assert compute_max_difference(read_raster("disk/in_x2.tif"), expected) == 0
