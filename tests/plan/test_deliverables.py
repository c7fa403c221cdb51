"""Plans for spectral indices, RGB images and clipped regions, rendered by the engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
from support import BANDS_10M, create_recording_runtime, load_pixels, write_band_files, write_raster, write_vector_file

from geosr import InputError, UsageError, open_scene
from geosr.engine.render import render_window, stack_bands
from geosr.engine.tile_cache import TileCache
from geosr.grid import Window
from geosr.options import Options
from geosr.plan.builder import make_plan
from geosr.plan.indices import ROLES_BY_SYMBOL

pytestmark = pytest.mark.eager_backend


def build_plan(source, scale=2, **option_values):
    options = Options(scale, tile=32, **option_values)
    return make_plan(open_scene(source, **options.reader_arguments), options)


def render_plan(plan, runtime=None):
    rendered = render_window(plan, Window.from_shape(plan.grid.shape), runtime or create_recording_runtime())
    return stack_bands(rendered.bands, plan.bands)


def crop_pixels(pixels, window):
    return pixels[:, window.top : window.bottom, window.left : window.right]


def test_indices_are_computed_from_reflectance():
    directory, units = write_band_files("bands", offset=1000), "dn+1000"
    reflectance_plan = build_plan(directory, bands=["B02", "B04", "B05", "B08"], reflectance=True, units=units)
    blue, red, red_edge, nir = render_plan(reflectance_plan)
    plan = build_plan(directory, index=["ndvi", "NDRE", "evi", "savi"], units=units)
    expected = [
        (nir - red) / (nir + red),
        (nir - red_edge) / (nir + red_edge),
        2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1),
        1.5 * (nir - red) / (nir + red + 0.5),
    ]
    np.testing.assert_allclose(render_plan(plan), expected, atol=1e-5)
    assert [band.name for band in plan.bands] == ["ndvi", "NDRE", "evi", "savi"]
    assert plan.dtype == "float32"
    assert len(plan.tilings) > 1
    assert len(build_plan(directory, index=["ndvi"], units=units).tilings) == 1


def test_index_preserves_nodata_and_stays_in_range():
    pixels = load_pixels() + 1000
    pixels[2, :9], pixels[3, 5:14] = 900, 950  # negative reflectance in red, in both bands, and in NIR
    pixels[2, 40, 40] = 0
    source = write_raster("in.tif", pixels, BANDS_10M, nodata=0)
    indices = render_plan(build_plan(source, 1, index=["ndvi", "arvi"], units="dn+1000"))
    assert np.nanmax(np.abs(indices)) <= 1
    assert indices[0, :5].min() > 0.9
    assert not indices[0, 5:9].any()
    assert np.argwhere(np.isnan(indices)).tolist() == [[0, 40, 40], [1, 40, 40]]


def test_every_reflectance_index_in_catalogue_is_computed():
    import spyndex

    constants = {symbol for symbol, constant in spyndex.constants.items() if constant.default is not None}
    supported_symbols = constants | set(ROLES_BY_SYMBOL)
    names = [name for name, index in spyndex.indices.items() if set(index.bands) <= supported_symbols]
    names = list({name.lower(): name for name in names}.values())  # `--index` rejects names that differ only in case
    reflectance = np.random.default_rng(0).uniform(0.05, 0.5, (len(ROLES_BY_SYMBOL), 2, 2)).astype("float32")
    source = write_raster("in.tif", reflectance, list(ROLES_BY_SYMBOL.values()))
    assert len(names) > 200
    assert np.isfinite(render_plan(build_plan(source, 1, index=names, units="reflectance"))).mean() > 0.98


@pytest.mark.parametrize(
    ("option_values", "error_class", "message_pattern"),
    [
        ({"index": ["ndre"], "units": "dn"}, InputError, "ndre.*no B05"),
        ({"index": ["ndvi"]}, InputError, "units of B0.*--units"),
        ({"index": ["ndvii"]}, UsageError, "is not in.*did you mean.*NDVI"),
        ({"index": ["bai"]}, UsageError, "is ambiguous.*BAI or BaI"),
        ({"index": ["dprvihh"]}, UsageError, "needs H"),
        ({"index": ["ndvi"], "rgb": True}, UsageError, "only one"),
        ({"rgb": True}, InputError, "--units"),
        ({"rgb": True, "bands": ["B04"]}, UsageError, "three"),
        ({"clip": True}, UsageError, "--aoi"),
    ],
)
def test_invalid_options_raise_error_that_names_cause(option_values, error_class, message_pattern):
    source = write_raster("in.tif", load_pixels() + 1500, BANDS_10M)
    with pytest.raises(error_class, match=message_pattern):
        build_plan(source, **option_values)


def test_rgb_tone_curve_is_independent_of_scene():
    ramp = np.broadcast_to(np.linspace(0, 1, 101, dtype="float32"), (4, 8, 101))
    image = render_plan(build_plan(write_raster("a.tif", ramp, BANDS_10M), 1, rgb=True))
    darker_source = write_raster("b.tif", (ramp[..., :30] * 10_000 + 1000).round().astype("uint16"), BANDS_10M)
    darker_image = render_plan(build_plan(darker_source, 1, rgb=True, units="dn+1000"))
    np.testing.assert_array_equal(darker_image, image[..., :30])
    forest, soil, snow, fresh_snow = image[0, 0, [4, 20, 80, 95]]
    assert image.dtype == "uint8"
    assert 40 < forest < 80
    assert 130 < soil < 180
    assert snow + 5 < fresh_snow < 255


def test_rgb_preserves_8bit_values():
    photo = (load_pixels(count=3) // 12).astype("uint8")
    np.testing.assert_array_equal(render_plan(build_plan(write_raster("a.tif", photo), 1, rgb=True)), photo)


def test_rgb_stretches_unknown_units():
    image = render_plan(build_plan(write_raster("b.tif", load_pixels() * 3 + 9000), 1, rgb=True, bands=[3, 2, 1]))
    assert (image.min(), image.max()) == (0, 255)
    assert 70 < np.median(image) < 130


def test_clip_matches_full_run_and_skips_tiles_between_polygons():
    source, runtime = write_raster("in.tif", load_pixels(200, 200)), create_recording_runtime()
    ring = shapely.Point(103, 107).buffer(80) - shapely.Point(103, 107).buffer(30)
    wedge = shapely.Polygon([(1903, 1901), (2100, 1951), (1903, 1987)])
    outside_scene = shapely.box(9000, 0, 9100, 100)
    plan = build_plan(source, aoi=write_vector_file("aoi.gpkg", [ring, wedge, outside_scene]), clip=True)
    y, x = np.mgrid[:400, :400] * 5 + 2.5
    expected = render_plan(build_plan(source)) * shapely.contains_xy(ring | wedge, x, y)
    np.testing.assert_array_equal(render_plan(plan, runtime), crop_pixels(expected, plan.window))
    assert plan.window == (4, 398, 4, 400)
    assert plan.nodata == 0
    assert "Features off the scene: 1 of 3." in plan.notes
    (tiling,) = plan.tilings
    ring_window, wedge_window = Window(5, 38, 4, 37), Window(380, 398, 380, 400)  # in the whole scene's output
    expected_tile_count = sum(tiling.find_tile_range(window).area for window in (ring_window, wedge_window))
    assert len(runtime.backend.tiles) == expected_tile_count < tiling.find_tile_range(plan.window).area / 10


def test_clipped_classes_get_mask_band_instead_of_nodata():
    source = write_raster("in.tif", np.zeros((20, 20), "uint8"))
    aoi = write_vector_file("aoi.gpkg", [shapely.Polygon([(0, 0), (101, 0), (0, 101)])])
    plan = build_plan(source, categorical=True, aoi=aoi, clip=True)
    rendered = render_window(plan, Window.from_shape(plan.grid.shape), create_recording_runtime())
    assert plan.nodata is None
    assert plan.has_mask_band
    assert rendered.valid.sum() == 20 * 21 // 2


def test_crops_of_one_plan_run_each_tile_once():
    plan = build_plan(write_band_files("bands", 96), bands=["B04", "B05"])
    windows = Window.from_shape(plan.grid.shape).split_window(50, 70)
    crop_runtime, full_runtime = create_recording_runtime(TileCache()), create_recording_runtime()
    with ThreadPoolExecutor(3) as pool:
        crops = list(pool.map(lambda window: render_plan(plan.crop_to_window(window), crop_runtime), windows))
    expected = render_plan(plan, full_runtime)
    for window, crop in zip(windows, crops, strict=True):
        np.testing.assert_array_equal(crop, crop_pixels(expected, window))
    assert sorted(crop_runtime.backend.tiles) == sorted(full_runtime.backend.tiles)
