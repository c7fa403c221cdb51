"""The array API: NumPy, dask and xarray objects as scenes, and the dask graph that upscales them.

Keep this file free of imports. `numpy_source` is used where xarray, dask and rasterio are not installed.
"""
