"""When batches of tiles run, how long their results are kept, and how they are joined."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from support import load_pixels

from geosr import load_model
from geosr.arrays.numpy_source import create_array_scene
from geosr.engine import tile_cache
from geosr.engine.backends.base import Backend
from geosr.engine.render import render_window, stack_bands
from geosr.engine.runtime import create_numpy_runtime
from geosr.engine.step_executor import StepExecutor
from geosr.models.registry import ModelSet
from geosr.options import Options
from geosr.plan.builder import make_plan


class NearestNeighborBackend(Backend):
    """Replaces the network with nearest neighbor plus `tile_bias` times the mean of each tile."""

    run_count, tile_bias = 0, 0

    def run_model(self, spec, tiles, value_ranges, precision):
        self.run_count += 1
        tiles = tiles + self.tile_bias * tiles.mean((1, 2, 3), keepdims=True)
        return tiles.repeat(spec.scale, 2).repeat(spec.scale, 3)


def create_plan(pixels, is_blended=True, scale=2):
    model = load_model()
    architecture = structs.replace(model.card.architecture, feed_forward="mixture" if is_blended else "dense_mixture")
    model = structs.replace(model, card=structs.replace(model.card, architecture=architecture))
    return make_plan(create_array_scene("in", pixels), Options(scale, tile=32), ModelSet(model))


def get_stored_results(executor):
    return [batch.result[1] for batch in executor.tile_store.batches.values() if batch.result]


@pytest.mark.parametrize("is_blended", [True, False])
def test_tile_runs_once_before_its_first_use_and_is_released_after_its_last(is_blended):
    pixels = load_pixels(196, 100)
    plan, runtime = create_plan(pixels, is_blended), replace(create_numpy_runtime(), backend=NearestNeighborBackend())
    step, subwindows, stored_counts = plan.pipelines[0].pixels, plan.window.split_window(50, 200), []
    executor = StepExecutor([step], subwindows, runtime)
    for subwindow, batches in zip(subwindows, executor.tile_store.schedule_batches(len(subwindows), 1), strict=True):
        for batch in batches:
            executor.tile_store.run_batch(batch, executor.compute_step)
        run_count = runtime.backend.run_count
        stored_counts.append(len(get_stored_results(executor)))
        expected = pixels.repeat(2, 1).repeat(2, 2)[subwindow.to_slices(plan.window)]
        np.testing.assert_allclose(executor.compute_step(step, subwindow), expected, rtol=1e-6)
        assert runtime.backend.run_count == run_count
    assert runtime.backend.run_count == 8 * 4
    assert max(stored_counts) <= 4 * 4
    assert not get_stored_results(executor)


@pytest.mark.parametrize("subwindow_height", range(44, 52))
def test_about_one_row_of_tiles_is_stored_wherever_subwindows_cut_them(subwindow_height):
    plan = create_plan(load_pixels(196, 292))
    step, subwindows, stored_tile_counts = plan.pipelines[0].pixels, plan.window.split_window(subwindow_height, 48), []
    executor = StepExecutor([step], subwindows, replace(create_numpy_runtime(), backend=NearestNeighborBackend()))
    for subwindow in subwindows:
        executor.compute_step(step, subwindow)
        allocations = [result if result.base is None else result.base for result in get_stored_results(executor)]
        stored_tile_counts.append(sum(allocation.size for allocation in allocations) / (4 * 64**2))
    assert 1 < max(stored_tile_counts) < 1.5 * 12


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 150), st.integers(1, 150)),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.integers(2, 4),
    st.booleans(),
    st.integers(30, 300),
)
def test_batch_shape_and_subwindow_size_do_not_change_pixels(shape, batch_shape, scale, is_blended, subwindow_size):
    pixels = load_pixels(*shape).astype("float32")
    pixels[:, 20:90, 40:] = np.nan
    plan, results = create_plan(pixels, is_blended, scale), []
    for attributes in ({}, {"batch_shape": batch_shape, "subwindow_size": subwindow_size}):
        vars(backend := NearestNeighborBackend()).update(attributes, tile_bias=0.1)
        rendered = render_window(plan, plan.window, replace(create_numpy_runtime(2), backend=backend))
        results.append(stack_bands(rendered.bands, plan.bands))
    np.testing.assert_allclose(*results, rtol=1e-6)
    assert np.array_equal(np.isnan(results[0]), np.isnan(pixels).repeat(scale, 1).repeat(scale, 2))


def test_pending_subwindow_does_not_block_a_pool_thread():
    barrier, has_started = threading.Barrier(2, timeout=20), threading.Event()

    class BarrierBackend(NearestNeighborBackend):
        def run_model(self, *arguments):
            has_started.set()
            barrier.wait()
            return super().run_model(*arguments)

    runtime, plan = replace(create_numpy_runtime(2), backend=BarrierBackend()), create_plan(load_pixels(16, 16))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(render_window, plan, plan.window, runtime)
        has_started.wait(20)
        time.sleep(0.05)
        rendered = render_window(plan, plan.window, runtime)
    np.testing.assert_array_equal(*(stack_bands(result.bands, plan.bands) for result in (future.result(), rendered)))


def test_tile_cache_evicts_least_recently_used_results(monkeypatch):
    monkeypatch.setattr(tile_cache, "MAX_CACHED_BYTES", 300)
    cache, computed_keys = tile_cache.TileCache(), []
    result = tile_cache.BatchResult(np.zeros(100, "uint8"), 0)
    for key in (0, 1, 2, 0, 3, 1):
        cache.get_or_compute(key, lambda key=key: computed_keys.append(key) or result)
    assert computed_keys == [0, 1, 2, 3, 1]


def test_cached_results_do_not_retain_the_batch_that_they_came_from():
    plan, cache = create_plan(load_pixels(60, 60), is_blended=False), tile_cache.TileCache()
    render_window(
        plan, plan.window, replace(create_numpy_runtime(), backend=NearestNeighborBackend(), tile_cache=cache)
    )
    assert {entry.result.pixels.base is None for entry in cache._entries.values()} == {True}
