"""The record of how an output was made, and its conversion to and from the `GEOSR_*` tags."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from ..io.location import redact_location
from ..models.card import INTERVAL_FACTOR
from ..options import Options
from ..plan.plan import Plan
from ..version import __version__
from .checksum import CHECKSUM_TAG
from .source_manifest import SourceManifest, list_fingerprint_values

FORMAT_VERSION = 2
MODEL_OPTIONS = ("model", "guide")
REGION_OPTIONS = ("aoi", "bounds", "geographic")
NO_MODEL = "none"
UNCERTAINTY_FINGERPRINT_SUFFIX = "-errors"
UNCERTAINTY_DESCRIPTION = (
    f"Expected error in the band's units; the truth is within {INTERVAL_FACTOR} of it nine times in ten."
)


class OutputWindow(NamedTuple):
    """The shape of the whole scene's output, and the offset of this output's region in it."""

    full_height: int
    full_width: int
    top: int
    left: int


@dataclass(frozen=True)
class Provenance:
    """How an output was made. No other class knows the names and encodings of the tags."""

    format_version: int
    geosr_version: str
    source: str  # an absolute path, or a URL without credentials
    model_names: tuple[str, ...]
    model_hashes: tuple[str, ...]
    options: dict[str, Any]  # as `serialize_options` returns them
    band_steps: tuple[tuple[str, str], ...]  # each band's label, and a description of its processing steps
    window: OutputWindow
    band_numbers: tuple[int, ...] | None  # in the source, from 1; None for derived bands such as indices
    notes: tuple[str, ...]
    fingerprint: str  # a hash of everything that determines the pixels
    is_uncertainty: bool = False
    manifest: SourceManifest | None = None  # None in format 1, and until the output is written
    aoi_sha256: str = ""  # of the polygons in --aoi
    feature_id: str = ""  # with --each: the vector file, the attribute and the feature's name
    is_discovered: bool = False  # the source was found in a directory, not named by the user
    checksum: str = ""  # of the output's own bytes; empty in format 1

    @classmethod
    def from_plan(cls, plan: Plan, options: Options, precision: str, gdal_options: dict[str, str]) -> Provenance:
        serialized_options = serialize_options(options, plan.scale, precision, gdal_options)
        model_hashes = plan.models
        scene_bands = plan.scene.bands
        band_numbers = tuple(scene_bands.index(band) + 1 for band in plan.bands if band in scene_bands)
        full_height, full_width = plan.output_grid.grid.shape
        return cls(
            format_version=FORMAT_VERSION,
            geosr_version=__version__,
            source=plan.scene.location,
            model_names=tuple(model_hashes),
            model_hashes=tuple(model_hashes.values()),
            options=serialized_options,
            band_steps=tuple((band.label, plan.describe_steps(band)) for band in plan.bands),
            window=OutputWindow(full_height, full_width, plan.window.top, plan.window.left),
            band_numbers=band_numbers if len(band_numbers) == len(plan.bands) else None,
            notes=tuple(plan.notes),
            fingerprint=_compute_fingerprint(plan, sorted(model_hashes.values()), serialized_options),
        )

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Provenance | None:
        """Parse the tags of any format version. Returns None if they are incomplete or malformed.

        Format 1 (geosr 0.1.0) has no source manifest and no checksum, so those fields keep their defaults.
        """
        try:
            return cls(
                format_version=int(tags["GEOSR_FORMAT"]),
                geosr_version=tags["GEOSR_VERSION"],
                source=tags["GEOSR_SOURCE"],
                model_names=_split_model_list(tags["GEOSR_MODEL"]),
                model_hashes=_split_model_list(tags["GEOSR_MODEL_SHA256"]),
                options=dict(json.loads(tags["GEOSR_OPTIONS"])),
                band_steps=tuple((label, steps) for label, steps in json.loads(tags["GEOSR_STEPS"])),
                window=OutputWindow(*json.loads(tags["GEOSR_WINDOW"])),
                band_numbers=tuple(json.loads(tags["GEOSR_BANDS"])) if "GEOSR_BANDS" in tags else None,
                notes=tuple(json.loads(tags.get("GEOSR_NOTES", "[]"))),
                fingerprint=tags["GEOSR_FINGERPRINT"],
                is_uncertainty="GEOSR_UNCERTAINTY" in tags,
                manifest=SourceManifest.from_json(tags["GEOSR_FILES"]) if "GEOSR_FILES" in tags else None,
                aoi_sha256=tags.get("GEOSR_AOI_SHA256", ""),
                feature_id=tags.get("GEOSR_FEATURE", ""),
                is_discovered="GEOSR_FOUND" in tags,
                checksum=tags.get(CHECKSUM_TAG, ""),
            )
        except (KeyError, ValueError, TypeError, AttributeError):
            return None

    def to_tags(self) -> dict[str, str]:
        tags = {
            "GEOSR_FORMAT": str(self.format_version),
            "GEOSR_VERSION": self.geosr_version,
            "GEOSR_SOURCE": self.source,
            "GEOSR_MODEL": self.model_label,
            "GEOSR_MODEL_SHA256": ",".join(self.model_hashes) or NO_MODEL,
            "GEOSR_OPTIONS": json.dumps(self.options),
            "GEOSR_STEPS": json.dumps(self.band_steps),
            "GEOSR_WINDOW": json.dumps(self.window),
            "GEOSR_BANDS": "" if self.band_numbers is None else json.dumps(self.band_numbers),
            "GEOSR_NOTES": json.dumps(self.notes),
            "GEOSR_FINGERPRINT": self.fingerprint,
            "GEOSR_UNCERTAINTY": UNCERTAINTY_DESCRIPTION if self.is_uncertainty else "",
            "GEOSR_FILES": self.manifest.to_json() if self.manifest else "",
            "GEOSR_AOI_SHA256": self.aoi_sha256,
            "GEOSR_FEATURE": self.feature_id,
            "GEOSR_FOUND": "in a folder" if self.is_discovered else "",
            CHECKSUM_TAG: self.checksum,
        }
        return {name: value for name, value in tags.items() if value}

    @property
    def band_labels(self) -> list[str]:
        return [label for label, _ in self.band_steps]

    @property
    def model_label(self) -> str:
        """The model names, separated by commas, or `none`."""
        return ",".join(self.model_names) or NO_MODEL

    @property
    def has_approximate_resolution(self) -> bool:
        """True if --resolution was rounded to keep the scene's footprint, as it was in format 1."""
        return self.format_version == 1 and "resolution" in self.options

    def derive_uncertainty(self, data_fingerprint: str) -> Provenance:
        """Return the provenance of the uncertainty file for the output with `data_fingerprint`."""
        return replace(self, is_uncertainty=True, fingerprint=data_fingerprint + UNCERTAINTY_FINGERPRINT_SUFFIX)

    def belongs_to(self, data_fingerprint: str) -> bool:
        """Return True for the output with `data_fingerprint`, and for its uncertainty file."""
        return self.fingerprint.startswith(data_fingerprint)


def serialize_options(options: Options, scale: object, precision: str, gdal_options: dict[str, str]) -> dict[str, Any]:
    """Return the options that are set as JSON values, in the form that `GEOSR_OPTIONS` stores."""
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    values = {name: value for name, value in values.items() if value is not None and value is not False}
    if options.guide_location:
        values["sharpen_with"] = redact_location(options.guide_location)
    values |= {"scale": str(scale), "precision": precision}
    if gdal_options:
        values["co"] = gdal_options
    return json.loads(json.dumps(values, default=str))


def _compute_fingerprint(plan: Plan, model_hashes: list[str], serialized_options: dict[str, Any]) -> str:
    """Models are identified by their hashes and the region by its pixels, however the options spell them."""
    other_options = {
        name: value for name, value in serialized_options.items() if name not in (*MODEL_OPTIONS, *REGION_OPTIONS)
    }
    values = [list_fingerprint_values(plan.scene), model_hashes, other_options, plan.window]
    if plan.outline is not None:
        values += [polygon.wkb_hex for polygon in plan.outline]
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()


def _split_model_list(text: str) -> tuple[str, ...]:
    return () if text == NO_MODEL else tuple(text.split(","))
