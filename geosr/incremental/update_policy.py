"""The rules for regenerating an existing output. Nothing in this module performs I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from ..output.provenance import Provenance
from ..output.source_manifest import SourceManifest


class UpdateDecision(Enum):
    SKIP = auto()  # the source is unchanged
    REGENERATE = auto()  # the source has changed
    KEEP = auto()  # the source has lost data, so a regenerated output would be worse
    REFUSE = auto()  # the source may be another scene


@dataclass(frozen=True)
class SceneSummary:
    """What a regenerated output would be computed from."""

    band_labels: tuple[str, ...]
    file_count: int | None  # None for a VRT, whose author may drop files on purpose
    has_newly_blank_band: bool  # a band has no valid non-zero pixels, but has some in the existing output


@dataclass(frozen=True)
class SourceState:
    """The current state of an output's source."""

    manifest: SourceManifest
    feature_sha256: str = ""  # with --each, the feature's geometry is part of the source
    has_url_query: bool = False  # queries are not recorded, although one may be what selects the scene
    is_readable: bool = True
    scene: SceneSummary | None = None  # needed only if the source is readable and has changed


def decide_update(recorded: Provenance, current: SourceState) -> UpdateDecision:
    """Decide what to do with an output whose source and options are those of the current request."""
    if recorded.manifest is None:  # format 1 recorded nothing from which to detect a change
        return UpdateDecision.SKIP
    if not current.is_readable or not has_source_changed(recorded, current):
        has_missing_files = bool(recorded.manifest.list_missing_files(current.manifest))
        return UpdateDecision.KEEP if has_missing_files else UpdateDecision.SKIP
    if current.has_url_query:
        return UpdateDecision.REFUSE
    if current.scene is None:
        raise ValueError("current.scene is required for a readable source that has changed.")
    if _has_lost_data(recorded.manifest, recorded.band_labels, current.manifest, current.scene):
        return UpdateDecision.KEEP
    return UpdateDecision.REGENERATE


def has_source_changed(recorded: Provenance, current: SourceState) -> bool:
    """Return True if a file was modified or added, or the feature's geometry differs. A missing file is no change."""
    if recorded.manifest is None:
        return False
    return bool(
        (current.feature_sha256 and current.feature_sha256 != recorded.aoi_sha256)
        or recorded.manifest.list_modified_files(current.manifest)
        or recorded.manifest.list_added_files(current.manifest)
        or recorded.manifest.has_remote_files != current.manifest.has_remote_files
    )


def _has_lost_data(
    recorded_manifest: SourceManifest, recorded_labels: list[str], current_manifest: SourceManifest, scene: SceneSummary
) -> bool:
    if scene.has_newly_blank_band or len(scene.band_labels) < len(recorded_labels):
        return True
    if recorded_manifest.list_truncated_stores(current_manifest):
        return True
    if not recorded_manifest.list_missing_files(current_manifest):
        return False  # different labels then mean that bands were renamed
    # A guide, a mask or a world file is not a band of the output, so the files are counted as well.
    has_fewer_files = scene.file_count is not None and scene.file_count < len(recorded_manifest.signatures)
    return has_fewer_files or not set(recorded_labels) <= set(scene.band_labels)
