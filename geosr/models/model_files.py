"""Finding the model file for a name or path, converting the paper's checkpoints on first use."""

import hashlib
from importlib.resources import files
from pathlib import Path

from ..errors import ModelError, UnknownModelError
from ..files import compute_sha256, get_cache_directory
from . import published
from .card import FORMAT
from .weights import save_model

SHIPPED_MODELS = ("default", "guided", "sharpen", "fast")


def get_shipped_path(file_name: str) -> Path:
    return Path(str(files("geosr.weights") / file_name))


def locate_model_file(source: str) -> tuple[Path, str]:
    """Return the geosr model file for `source` and the SHA-256 of what `source` names. Raises ModelError."""
    if source in published.RELEASE_PATHS:
        release_path = published.download_release(source)
        try:
            return _convert_checkpoint(release_path, source)
        except ModelError:
            release_path.unlink()  # so that the next run downloads it again
            raise
    path = get_shipped_path(f"{source}.safetensors") if source in SHIPPED_MODELS else Path(source)
    if not path.exists():
        raise UnknownModelError(f"There is no model {source}: give a file, or a name that `geosr models` lists.")
    try:
        if path.is_dir() or path.suffix.lower() in (".zip", ".pt", ".pth"):
            return _convert_checkpoint(path, path.absolute().stem)
        return path, compute_sha256(path)
    except OSError as error:
        raise ModelError(f"{source} cannot be read ({error.strerror}).") from None


def _find_latest_checkpoint(directory: Path) -> Path:
    paths = [path for path in directory.rglob("*.pt") if not path.name.startswith(".")]
    if len({path.parent for path in paths}) != 1:
        raise ModelError(
            f"{directory} holds {'several checkpoints' if paths else 'no .pt file'}; give the file itself."
        )
    return max(paths, key=published.parse_epoch)


def _find_config_file(checkpoint_path: Path) -> Path | None:
    directory = checkpoint_path.absolute().parent
    candidates = [directory / f"config-{published.parse_epoch(checkpoint_path)}.yml", directory / "cfg.yml"]
    candidates += [directory.parent / "cfg.yml"] if directory.name == "checkpoints" else []
    return next((path for path in candidates if path.is_file()), None)


def _convert_checkpoint(path: Path, name: str) -> tuple[Path, str]:
    """Convert a checkpoint once and cache it, so that later runs need not import torch to read it."""
    checkpoint_path = _find_latest_checkpoint(path) if path.is_dir() else path
    config_path = None if checkpoint_path.suffix.lower() == ".zip" else _find_config_file(checkpoint_path)
    digest = compute_sha256(checkpoint_path)
    if config_path:  # it holds the statistics, so it is part of the model
        digest = hashlib.sha256((digest + compute_sha256(config_path)).encode()).hexdigest()
    converted_path = get_cache_directory("imported") / f"{name}-{digest[:24]}-{FORMAT}.safetensors"
    if not converted_path.exists():
        from .checkpoint import import_checkpoint

        save_model(converted_path, *import_checkpoint(checkpoint_path, config_path, name))
    return converted_path, digest
