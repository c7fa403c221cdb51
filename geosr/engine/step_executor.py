"""Evaluation of the step graph, written once for NumPy arrays and torch tensors."""

import math
from collections.abc import Sequence

from ..grid import Window, compute_block_means, unshuffle_pixels
from ..namespace import Array, get_array_namespace
from ..plan import steps
from ..plan.clip import Clip
from ..plan.indices import ComputeIndices
from ..plan.rgb import ToneCurve, UnifyNodata
from ..plan.steps import Step
from ..scene.bands import PixelSource
from .backends.base import Backend
from .inputs import load_inputs
from .resample import resample_pixels
from .runtime import Runtime
from .spectral_indices import compute_indices
from .tile_store import TileStore


class StepExecutor:
    """Reads and uploads the inputs under `subwindows` once. Any thread may then compute one of them."""

    def __init__(
        self,
        roots: Sequence[Step | None],
        subwindows: Sequence[Window],
        runtime: Runtime,
        source: PixelSource | None = None,
    ) -> None:
        root_steps = [step for step in roots if step]
        self.backend = runtime.backend if any(map(steps.find_tilings, root_steps)) else Backend()
        self.inputs = load_inputs(root_steps, Window.compute_union(subwindows), self.backend, source)
        self.tile_store = TileStore(root_steps, subwindows, self.is_empty, runtime)

    def is_empty(self, step: Step, window: Window) -> bool:
        """Return True if the host's masks show that `window` is all nodata. False does not prove the opposite."""
        if isinstance(step, steps.Read):
            return self.inputs[step].is_empty(window)
        empty_inputs = (self.is_empty(*step_input) for step_input in step.get_inputs(window))
        return any(empty_inputs) if isinstance(step, steps.ApplyMask) else all(empty_inputs)

    def compute_step(self, step: Step, window: Window) -> Array:
        """Return `window` of `step`, which the caller may overwrite."""
        match step:
            case steps.Read():
                return self.inputs[step].copy_window(window)
            case steps.Blend():
                return self.tile_store.blend_window(step, window, self.compute_step)
            case steps.Overlay() if self.is_empty(step.other, window):
                return self.compute_step(step.source, window)
            case Clip():
                return self._compute_clip(step, window)
        pixels, *others = (self.compute_step(*step_input) for step_input in step.get_inputs(window))
        xp = get_array_namespace(pixels)
        match step:
            case steps.Stack():
                return xp.concatenate([pixels, *others])
            case steps.SelectChannels():
                return xp.stack([pixels[index] for index in step.indices])
            case steps.Convert():
                for plane, (scale, offset) in zip(pixels, step.scale_offsets, strict=True):
                    plane *= scale
                    plane += offset
                return pixels
            case ComputeIndices():
                return compute_indices(pixels, step)
            case UnifyNodata():
                return pixels + 0 * pixels.sum(0)
            case ToneCurve():
                clipped = xp.clip(pixels, 0, 1)
                return 255 * (1 + step.knee) * clipped / (clipped + step.knee)
            case steps.ApplyMask():
                return xp.where(xp.isnan(others[0]), math.nan, pixels)
            case steps.Overlay():
                return xp.where(xp.isnan(others[0]), pixels, others[0])
            case steps.AddErrors():
                return xp.hypot(pixels, others[0])
            case steps.Frame():
                return _pad_to_window(pixels, step.get_source_window(window).translate_window(*step.offset), window)
            case steps.Unshuffle():
                return unshuffle_pixels(pixels, step.factor)
            case steps.Coarsen():
                return compute_block_means(pixels, step.factor)
            case steps.Resample():
                return resample_pixels(pixels, step, window, self.backend.upload_array)
        raise TypeError(f"Unknown step type {type(step).__name__}")

    def _compute_clip(self, step: Clip, window: Window) -> Array:
        clipped = self.backend.create_zeros((step.band_count, *window.shape)) + math.nan
        xp = get_array_namespace(clipped)
        for source, part in step.get_inputs(window):
            is_inside = self.backend.upload_array(step.compute_inside_mask(part))
            clipped[part.to_slices(window)] = xp.where(is_inside, self.compute_step(source, part), math.nan)
        return clipped


def _pad_to_window(pixels: Array, pixels_window: Window, window: Window) -> Array:
    """Return `window`, filled from `pixels` where `pixels_window` covers it and with nodata elsewhere."""
    if pixels_window == window:
        return pixels
    fill_value = 0 if "int" in str(pixels.dtype) else math.nan  # stored integers have a separate mask
    xp = get_array_namespace(pixels)
    result = xp.full((len(pixels), *window.shape), fill_value, dtype=pixels.dtype, device=pixels.device)
    if not (shared_window := pixels_window.intersect_window(window)).is_empty:
        result[shared_window.to_slices(window)] = pixels[shared_window.to_slices(pixels_window)]
    return result
