"""The layout of tiles along one axis."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write_band_files

from geosr import open_scene
from geosr.arrays.numpy_source import create_array_scene
from geosr.options import Hardware, Options
from geosr.plan.builder import make_plan
from geosr.plan.tiling import TILE_SIZE_MULTIPLE, TileAxis, compute_chunk_size


@st.composite
def generate_axes(draw, is_blended=None):
    max_tile_size = draw(st.integers(8, 300))
    overlap = draw(st.integers(0, max_tile_size // 2))
    is_blended = draw(st.booleans()) if is_blended is None else is_blended
    return TileAxis(draw(st.integers(1, 5000)), max_tile_size, overlap, draw(st.integers(1, 4)), is_blended)


@settings(max_examples=200)
@given(generate_axes())
def test_weights_sum_to_one_and_stay_inside_their_tiles(axis):
    total = np.zeros(axis.length * axis.scale)
    for index, start in enumerate(axis.starts):
        span_start, span_stop = axis.span_starts[index], axis.span_stops[index]
        assert 0 <= start * axis.scale <= span_start < span_stop <= (start + axis.tile_size) * axis.scale
        assert start + axis.tile_size <= axis.length
        assert axis.compute_weights(index).min() >= 0
        total[span_start:span_stop] += axis.compute_weights(index)
    np.testing.assert_allclose(total, 1, atol=1e-6)
    assert axis.tile_size <= axis.max_tile_size


@settings(max_examples=200)
@given(generate_axes(is_blended=False))
def test_cropped_tiles_keep_a_margin_at_every_seam(axis):
    for index in range(1, axis.tile_count):
        seam = axis.span_starts[index]
        previous_end = axis.starts[index - 1] + axis.tile_size
        assert seam - axis.starts[index] * axis.scale >= axis.overlap // 2 * axis.scale
        assert previous_end * axis.scale - seam >= axis.overlap // 2 * axis.scale


@given(generate_axes(is_blended=True))
def test_tiles_are_no_larger_than_their_count_requires(axis):
    smaller_stride = axis.tile_size - axis.overlap - TILE_SIZE_MULTIPLE
    assert axis.tile_count * smaller_stride + axis.overlap // 2 * 2 < axis.length


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_no_cropped_tile_belongs_to_two_chunks(scale):
    axis, chunk_size = TileAxis(10980, 136, 8, scale, is_blended=False), compute_chunk_size(Hardware.chunk, scale)
    chunk_starts = range(0, 10980 * scale, chunk_size)
    assert sum(len(axis.find_tiles(start, start + chunk_size)) for start in chunk_starts) == axis.tile_count
    assert axis.tile_count <= 89


@pytest.mark.parametrize(("model", "largest_sizes"), [("default", {128}), ("fast", {128, 136})])
def test_scenes_of_any_size_share_a_few_compiled_shapes(model, largest_sizes):
    scenes = (create_array_scene("in", np.ones((4, height, 8), "uint16")) for height in range(1, 700, 11))
    sizes = {make_plan(scene, Options(model=model)).tilings[0].padded_shape[0] for scene in scenes}
    assert sizes == {32, 64, 96, *largest_sizes}


def test_guided_model_is_padded_only_to_its_window():
    plan = make_plan(open_scene(write_band_files("bands", 108)), Options(1))
    assert [tiling.padded_shape for tiling in plan.tilings] == [(56, 56)]
