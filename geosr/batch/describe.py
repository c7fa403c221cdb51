"""JSON descriptions of a scene and a job, for `geosr info` and `--dry-run`."""

import math
from dataclasses import asdict
from typing import Any

from rasterio.crs import CRS

from ..execution.estimate import compute_uncompressed_size, estimate_job
from ..execution.job import LazyJob
from ..grid import Grid
from ..incremental.update_plan import plan_update
from ..plan.plan import Plan
from ..scene.bands import Band, Scene

MASK_DESCRIPTIONS = {"alpha": "alpha band", "shared": "mask band", "own": "own mask band"}


def describe_scene(scene: Scene, plan: Plan | None) -> dict[str, Any]:
    """Return the scene's grid, bands and notes. With a `plan`, each selected band also has its processing steps."""
    return {
        "input": scene.location,
        "sensor": scene.sensor,
        "grid": _describe_grid(plan.input_grid if plan else scene.bands[0].grid),
        "bands": [_describe_band(band, plan) for band in scene.bands],
        "notes": list((plan or scene).notes),
    }


def describe_job(job: LazyJob) -> dict[str, Any]:
    """Return the scene's description with an `output` entry. Raises the errors that a run would raise before work."""
    planned_job = job.get_planned_job()
    update = plan_update(job)
    for output in planned_job.outputs:
        output.format.validate_plan(output.plan, output.tags)
    plan, chunks = planned_job.plan, planned_job.build_chunks()
    output_description = {
        "path": str(job.request.location),
        "up_to_date": update.is_up_to_date,
        "grid": _describe_grid(plan.grid),
        "bands": len(plan.bands),
        "dtype": plan.dtype,
        "raw_bytes": compute_uncompressed_size(chunks),
        **asdict(estimate_job(chunks, job.request.hardware)),
    }
    return describe_scene(plan.scene, plan) | {"output": output_description}


def _compute_pixel_size(grid: Grid) -> list[float] | None:
    """Return the width and height of a pixel in CRS units."""
    transform = grid.transform
    if transform is None:
        return None
    return [math.hypot(transform.a, transform.d), math.hypot(transform.b, transform.e)]


def _describe_crs(wkt: str | None) -> str | None:
    if not wkt:
        return None
    crs = CRS.from_wkt(wkt)
    authority = crs.to_authority()
    return ":".join(authority) if authority else crs.to_proj4() or "custom"


def _describe_grid(grid: Grid) -> dict[str, Any]:
    is_present = {"transform": grid.transform is not None, "control points": grid.gcps, "RPCs": grid.rpcs}
    return {
        "width": grid.shape[1],
        "height": grid.shape[0],
        "crs": _describe_crs(grid.crs),
        "pixel_size": _compute_pixel_size(grid),
        "transform": None if grid.transform is None else list(grid.transform[:6]),
        "georeferencing": " and ".join(method for method in is_present if is_present[method]) or "none",
    }


def _describe_band(band: Band, plan: Plan | None) -> dict[str, Any]:
    masks = [] if band.nodata is None else [f"nodata {band.nodata:g}"]
    if band.mask in MASK_DESCRIPTIONS:
        masks.append(MASK_DESCRIPTIONS[band.mask])
    pixel_size = _compute_pixel_size(band.grid)
    return {
        "name": band.name,
        "role": band.role,
        "kind": band.kind,
        "dtype": band.dtype,
        "pixel_size": pixel_size[1] * band.native_placement.step if pixel_size else None,
        "scale": band.scale,
        "offset": band.offset,
        "units": "reflectance" if band.reflectance else band.unit or None,
        "mask": ", ".join(masks) or None,
        "steps": plan.describe_steps(band) if plan and band in plan.bands else None,
    }
