"""The options that a user can set.

Each option is declared once, as a dataclass field. The command's flags, the keywords of the Python API and the
`GEOSR_OPTIONS` tag are all derived from those fields.
"""

from .flag_spec import HARDWARE_PANEL, INPUT_PANEL, MODEL_PANEL, OUTPUT_PANEL, REGION_PANEL, FlagSpec
from .hardware import BackendName, Hardware, Precision
from .output import OutputOptions
from .processing import MAX_SCALE, TILE_SIZE_RANGE, Options
from .reading import SENSORS, Bounds, ReaderArguments, RegionSpec

__all__ = [
    "HARDWARE_PANEL",
    "INPUT_PANEL",
    "MAX_SCALE",
    "MODEL_PANEL",
    "OUTPUT_PANEL",
    "REGION_PANEL",
    "SENSORS",
    "TILE_SIZE_RANGE",
    "BackendName",
    "Bounds",
    "FlagSpec",
    "Hardware",
    "Options",
    "OutputOptions",
    "Precision",
    "ReaderArguments",
    "RegionSpec",
]
