"""After any sequence of arrivals, changes and crashes, one more run gives the outputs of a clean run."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import rasterio
from batch_support import get_statuses, list_files, make_batch_runner
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import BANDS_10M, SimulatedCrash, call_after_chunks, load_pixels, raise_crash, read_raster, write_raster

from geosr.execution.workspace import Workspace

source_names = st.sampled_from(["a.tif", "june/a.tif", *(f"june/tile/{band}.tif" for band in BANDS_10M[:3])])
crash_points = st.sampled_from(
    [
        "geosr.output.base.Format.write_checksum",
        "geosr.output.location.OutputLocation.publish_file",
        "geosr.execution.workspace.Workspace.clear",
    ]
)


def write_source(name, version):
    write_raster(Path("in", name), load_pixels(16, 16, 1) + np.uint16(100 * version))


class WatchedDirectory(RuleBasedStateMachine):
    """The oracle is a clean run into another directory, except where a rerun must preserve finished work."""

    def __init__(self, run_batch, parent_directory):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=parent_directory))
        os.mkdir("in")
        self.run_batch = run_batch

    @initialize(names=st.sets(source_names))
    def write_initial_sources(self, names):
        for name in sorted(names):
            write_source(name, 0)

    @rule(name=source_names, version=st.integers(0, 2), preserve_mtime=st.booleans())
    def replace_source(self, name, version, preserve_mtime):
        path = Path("in", name)
        previous_stat = path.stat() if path.exists() else None
        write_source(name, version)
        if previous_stat and preserve_mtime:
            os.utime(path, ns=(previous_stat.st_atime_ns, previous_stat.st_mtime_ns))

    @rule(name=source_names)
    def run_during_partial_write(self, name):
        write_raster(Path("in", name), load_pixels(16, 16, 1) * np.tri(16, dtype="uint16"))
        self.run_batch()
        write_source(name, 0)

    @rule(name=source_names, action=st.sampled_from([os.utime, os.unlink]))
    def touch_or_delete_source(self, name, action):
        with suppress(FileNotFoundError):
            action(Path("in", name))

    @rule(name=source_names)
    def change_source_during_run(self, name):
        with call_after_chunks(1, lambda: write_source(name, 3)):
            self.run_batch()

    @rule(crash_point=crash_points)
    def kill_run(self, crash_point):
        with pytest.MonkeyPatch.context() as patch, suppress(SimulatedCrash):
            patch.setattr(crash_point, raise_crash)
            patch.setattr(Workspace, "clear_except_chunks", lambda _: None)  # a killed process runs no cleanup
            self.run_batch()

    @rule()
    def delete_status_cache(self):
        shutil.rmtree(Path(os.environ["GEOSR_CACHE"], "finished"), ignore_errors=True)

    @rule(name=st.sampled_from(["a_x2.tif", "june/a_x2.tif", "june/tile_x2.tif"]))
    def delete_output(self, name):
        Path("done", name).unlink(missing_ok=True)

    @rule()
    def compare_rerun_with_clean_run(self):
        previous_pixels = {name: read_raster(Path("done", name)) for name in list_files() if "/." not in f"/{name}"}
        self.run_batch()
        shutil.rmtree("clean", ignore_errors=True)
        self.run_batch("-o", "clean/")
        for name in list_files("clean"):
            pixels = read_raster(Path("done", name))
            if not np.array_equal(pixels, read_raster(Path("clean", name))):  # allowed only to keep a deleted band
                with rasterio.open(Path("done", name)) as dataset:
                    assert not all(Path(f"in/june/tile/{band}.tif").exists() for band in dataset.descriptions)
                assert name == "june/tile_x2.tif"
                assert np.array_equal(pixels, previous_pixels[name])
        # Any other output has lost its source, or is of a band file that arrived before the rest of its product.
        for name in set(list_files()) - set(list_files("clean")):
            with rasterio.open(Path("done", name)) as dataset:
                has_source = all(map(os.path.exists, json.loads(dataset.tags()["GEOSR_FILES"])))
            assert not has_source or (name.startswith("june/tile/B") and name in previous_pixels)
        for name, pixels in previous_pixels.items():
            assert len(read_raster(Path("done", name))) >= len(pixels)
        assert "done" not in get_statuses(self.run_batch()).values()

    def teardown(self):
        self.compare_rerun_with_clean_run()


def test_rerun_matches_clean_run(run_geosr, monkeypatch, tmp_path):
    run_batch = make_batch_runner(run_geosr, monkeypatch)
    is_thorough = settings().max_examples > 25
    run_state_machine_as_test(
        lambda: WatchedDirectory(run_batch, tmp_path),
        settings=settings(max_examples=150 if is_thorough else 12, stateful_step_count=10),
    )
