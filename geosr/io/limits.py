"""Size limits on inputs, which keep a corrupt header from exhausting memory."""

from ..errors import InputError

MAX_BAND_COUNT = 2048
MAX_RASTER_SIZE = 4_000_000  # pixels along either axis
MAX_METADATA_BYTES = 32 << 20


def check_metadata_size(name: str, byte_count: int) -> None:
    """Raise `InputError` if the metadata file `name` is larger than `MAX_METADATA_BYTES`."""
    if byte_count > MAX_METADATA_BYTES:
        raise InputError(f"{name} exceeds the size limit of {MAX_METADATA_BYTES >> 20} MB for a metadata file.")


def check_raster_size(name: str, width: int, height: int, band_count: int) -> None:
    """Raise `InputError` if the raster `name` exceeds `MAX_RASTER_SIZE` or `MAX_BAND_COUNT`."""
    if max(width, height) > MAX_RASTER_SIZE or band_count > MAX_BAND_COUNT:
        raise InputError(
            f"{name} is {width} x {height} x {band_count}, which exceeds the limit of "
            f"{MAX_RASTER_SIZE} pixels per axis or {MAX_BAND_COUNT} bands."
        )
