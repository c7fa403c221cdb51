"""Chunks: squares of the output that are stored as compressed blocks until the output files are assembled."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..engine.render import RenderedWindow, render_subwindows
from ..engine.runtime import Runtime
from ..errors import DeviceError
from ..grid import Window
from ..output.base import Output
from ..output.blocks import BlockEncoder, BlockEntry
from ..output.pyramid import Block, count_levels, iterate_blocks
from ..plan.plan import Plan
from ..plan.tiling import compute_chunk_size
from .chunk_file import write_chunk_file

ProgressCallback = Callable[[int], None]  # receives the number of output values that were just finished


def ignore_progress(value_count: int) -> None:
    pass


@dataclass(frozen=True)
class Chunks:
    """The chunks of one job. Each is identified by the overview block that covers the same area."""

    plan: Plan
    outputs: tuple[Output, ...]
    max_input_size: int
    directory: Path = Path()
    backend_signature: str = ""  # every chunk must be computed with this backend and precision

    @cached_property
    def level(self) -> int:
        chunk_size = compute_chunk_size(self.max_input_size, self.plan.scale)
        return count_levels((chunk_size, chunk_size)) - 1

    def __iter__(self) -> Iterator[Block]:
        return iterate_blocks(self.plan.window.shape, self.level)

    def get_window(self, chunk: Block) -> Window:
        shape = self.plan.window.shape
        return chunk.get_window(shape).scale_up(1 << self.level).intersect_window(Window.from_shape(shape))

    def count_values(self, chunk: Block) -> int:
        return self.get_window(chunk).area * len(self.plan.bands)

    def get_path(self, chunk: Block) -> Path:
        return self.directory / f"{chunk.row}-{chunk.column}.chunk"

    def get_assembly_path(self, output: Output) -> Path:
        return self.directory / f"{output.role}.partial{output.path.suffix}"

    def check_directory(self) -> None:
        """Raise DeviceError if this process, which may be a cluster worker, cannot see the directory."""
        if not self.directory.is_dir():
            raise DeviceError(f"A worker cannot see {self.directory}; the output must be on shared storage.")


def render_blocks(
    chunks: Chunks, window: Window, runtime: Runtime, on_progress: ProgressCallback = ignore_progress
) -> Iterator[BlockEntry]:
    """Yield the compressed blocks of every output in `window`."""
    encoders = [BlockEncoder(output, chunks.level) for output in chunks.outputs]

    def encode_window(rendered: RenderedWindow) -> tuple[int, list[BlockEntry]]:
        entries = [entry for encoder in encoders for entry in encoder.encode_window(rendered)]
        return rendered.window.area * len(rendered.bands), entries

    with closing(render_subwindows(chunks.plan, window, runtime, encode_window)) as results:
        for value_count, entries in results:
            yield from entries
            on_progress(value_count)


def write_chunk(
    chunks: Chunks, chunk: Block, runtime: Runtime, on_progress: ProgressCallback = ignore_progress
) -> None:
    chunks.check_directory()
    if (signature := runtime.get_backend_signature(chunks.plan)) != chunks.backend_signature:
        raise DeviceError(
            f"Workers differ ({chunks.backend_signature}, and {signature}); give --device, --backend and --precision."
        )
    if not chunks.get_path(chunk).exists():  # dask repeats the finished tasks of a lost worker
        write_chunk_file(chunks.get_path(chunk), render_blocks(chunks, chunks.get_window(chunk), runtime, on_progress))
