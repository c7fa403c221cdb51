"""Removing the workspaces that earlier runs over a directory left behind and no run will resume."""

import os
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from ..execution.workspace import WORKSPACE_NAME_PATTERN, Workspace

MAX_ORPHAN_AGE_SECONDS = 7 * 24 * 3600
PRODUCT_SUFFIXES = (".zarr", ".SAFE")


def remove_abandoned_workspaces(
    input_directory: Path, output_directory: Path, recursive: bool, requested_outputs: Container[Path]
) -> None:
    """Remove each unlocked workspace whose source was deleted from `input_directory`.

    A workspace that records no source is removed after a week. Those of `requested_outputs` always stay.
    """
    for directory, subdirectory_names, file_names in os.walk(output_directory):
        matches = filter(None, map(WORKSPACE_NAME_PATTERN.fullmatch, subdirectory_names + file_names))
        for output_name in {match["output_name"] for match in matches}:
            workspace = Workspace(Path(directory, output_name).absolute())
            if workspace.output_path in requested_outputs:
                continue
            with suppress(OSError):  # includes filelock.Timeout
                if _is_abandoned(workspace, input_directory):
                    with workspace.acquire_lock(blocking=False):
                        workspace.clear()
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if recursive and not name.startswith(".") and not name.endswith(PRODUCT_SUFFIXES)
        ]


def _is_abandoned(workspace: Workspace, input_directory: Path) -> bool:
    if not workspace.directory.exists():  # only the lock file is left
        return True
    source = workspace.read_source()
    if source is not None:
        return Path(source).is_relative_to(input_directory) and not Path(source).exists()
    return time.time() - workspace.directory.stat().st_mtime > MAX_ORPHAN_AGE_SECONDS
