"""From a Sentinel-2 product to an NDVI map at 2.5 m: python examples/ndvi.py PRODUCT ndvi.tif"""

import sys
from tempfile import TemporaryDirectory

import rioxarray

import geosr

source, output_path = sys.argv[1:]
with TemporaryDirectory() as temporary_directory:
    path = geosr.upscale_file(source, f"{temporary_directory}/red_nir.tif", 4, bands=["red", "nir"], reflectance=True)
    with rioxarray.open_rasterio(path) as bands:
        red, nir = bands
        ndvi = (nir - red) / (nir + red)
        ndvi.drop_attrs(deep=False).rio.to_raster(output_path, tiled=True, compress="deflate")
