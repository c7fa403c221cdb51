"""The default names of outputs, such as `scene_ndvi_x4.tif`."""

import os
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from ..incremental.existing_output import is_same_source
from ..io.location import split_location
from ..options import Options
from ..output.location import OutputLocation

MAX_LABEL_PARTS = 4


def format_output_label(options: Options, default_scale: Fraction) -> str:
    """Return the part of an output's name that follows the scene's name, such as `x4` or `ndvi-ndwi_res2.5`."""
    if options.features:
        return "features"
    if options.uses_guide_scale:
        size_label = "sharpened"
    elif options.resolution:
        size_label = f"res{options.resolution:g}"
    else:
        size_label = _format_scale(options.scale_fraction or default_scale)
    product_label = _format_product(options)
    return f"{product_label}_{size_label}" if product_label else size_label


def format_output_name(scene_name: str, label: str) -> str:
    return f"{scene_name}_{label}.tif"


@dataclass(frozen=True)
class DirectoryLayout:
    """The output paths of the scenes that were discovered under one input directory."""

    input_directory: Path
    output_directory: Path | None  # mirrors the input's tree; None puts each output beside its scene
    label: str

    def get_default_path(self, source: str, name_suffix: str = "") -> Path:
        directory, scene_name = split_location(source)
        if self.output_directory:
            is_inside = directory.is_relative_to(self.input_directory)
            directory = self.output_directory / (directory.relative_to(self.input_directory) if is_inside else "")
        return directory / format_output_name(scene_name + name_suffix, self.label)

    def resolve_path(self, source: str, is_name_shared: bool) -> Path:
        """Return the path of the existing output of `source`, or else a path that no other scene uses.

        If another scene has the same name, the source's extension is appended to it, as in `a_jp2_x4.tif`.
        """
        default_path = self.get_default_path(source)
        source = os.path.abspath(source)
        is_directory = os.path.isdir(source)
        qualified_path = self.get_default_path(source, "_" + ("folder" if is_directory else source.rpartition(".")[2]))
        candidates = [default_path, qualified_path]
        if "_MTL." in source:  # a Landsat product is named after its directory until a second product arrives there
            candidates.append(self.get_default_path(os.path.dirname(source)))
        if self.output_directory:  # geosr 0.1.0 did not mirror subdirectories
            candidates += [self.output_directory / path.name for path in candidates]

        is_default_path_taken = False
        for path in dict.fromkeys(candidates):
            provenance = OutputLocation(path).read_provenance() if path.exists() else None
            if provenance is None:
                continue
            if provenance.source == source or (is_directory and is_same_source(provenance.source, source)):
                return path
            if path == default_path:
                is_default_path_taken = Path(provenance.source).is_relative_to(self.input_directory)
        return qualified_path if is_name_shared or is_default_path_taken else default_path


def _format_scale(scale: Fraction) -> str:
    is_short_decimal = 1000 % scale.denominator == 0
    return f"x{float(scale):g}" if is_short_decimal else f"x{scale.numerator}-{scale.denominator}"


def _format_product(options: Options) -> str:
    """Return a label for indices or an RGB image, so that they can share a directory with the upscaled bands."""
    values = [*(options.bands or ()), "rgb"] if options.rgb else options.index or []
    label_parts = [re.sub(r"\W", "", str(value).lower()) for value in values]
    return (
        "-".join(label_parts)
        if len(label_parts) <= MAX_LABEL_PARTS
        else f"{label_parts[0]}-and-{len(label_parts) - 1}-more"
    )
