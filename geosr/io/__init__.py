"""Access to bytes and pixels: GDAL, HTTP, object storage, archives and the cache of decoded blocks."""
