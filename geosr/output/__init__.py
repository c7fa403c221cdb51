"""Output formats (COG, Zarr, PNG and JPEG), their metadata and provenance, and STAC items."""
