"""The update policy as a pure function of the recorded and the current state."""

from dataclasses import replace

import pytest

from geosr.incremental.update_policy import SceneSummary, SourceState, UpdateDecision, decide_update
from geosr.output.provenance import OutputWindow, Provenance
from geosr.output.source_manifest import REMOTE_KEY, FileSignature, SourceManifest

ORIGINAL = FileSignature(size=100, mtime_ns=1, sample_hash="a" * 16, checksum="original")
TOUCHED = ORIGINAL._replace(mtime_ns=2)
MODIFIED = ORIGINAL._replace(checksum="modified")
UNCHECKSUMMED = ORIGINAL._replace(checksum="")
STORE = ORIGINAL._replace(sample_hash="12")
REMOTE = FileSignature(0, 0, "a" * 16)
RECORDED_FILES = {"red": ORIGINAL, "nir": ORIGINAL}
SCENE = SceneSummary(band_labels=("red", "nir"), file_count=2, has_newly_blank_band=False)
PROVENANCE = Provenance(
    format_version=2,
    geosr_version="0.2.0",
    source="/data/tile",
    model_names=(),
    model_hashes=(),
    options={},
    band_steps=(("red", "copied"), ("nir", "copied")),
    window=OutputWindow(8, 8, 0, 0),
    band_numbers=(1, 2),
    notes=(),
    fingerprint="fingerprint",
    aoi_sha256="polygon",
)


def decide_for_files(current_files, recorded_files=RECORDED_FILES, **state):
    recorded = replace(PROVENANCE, manifest=SourceManifest(recorded_files))
    return decide_update(recorded, SourceState(SourceManifest(current_files), **{"scene": SCENE} | state))


@pytest.mark.parametrize(
    ("current_files", "expected"),
    [
        pytest.param(RECORDED_FILES, UpdateDecision.SKIP, id="unchanged"),
        pytest.param({"red": TOUCHED, "nir": ORIGINAL}, UpdateDecision.SKIP, id="touched"),
        pytest.param({"red": MODIFIED, "nir": ORIGINAL}, UpdateDecision.REGENERATE, id="modified"),
        pytest.param(RECORDED_FILES | {"mask": ORIGINAL}, UpdateDecision.REGENERATE, id="added"),
        pytest.param({"red": ORIGINAL}, UpdateDecision.KEEP, id="deleted"),
    ],
)
def test_decision_follows_file_content(current_files, expected):
    assert decide_for_files(current_files) is expected


def test_mtime_decides_when_no_checksum_was_recorded():
    recorded_files = {"mosaic": UNCHECKSUMMED}
    assert decide_for_files(recorded_files, recorded_files) is UpdateDecision.SKIP
    assert decide_for_files({"mosaic": UNCHECKSUMMED._replace(mtime_ns=2)}, recorded_files) is UpdateDecision.REGENERATE


@pytest.mark.parametrize(
    ("current_files", "scene_changes", "expected"),
    [
        pytest.param({"nir": ORIGINAL}, {"has_newly_blank_band": True}, UpdateDecision.KEEP, id="blank band"),
        pytest.param({"nir": ORIGINAL}, {"band_labels": ("red",)}, UpdateDecision.KEEP, id="fewer bands"),
        pytest.param({"nir": ORIGINAL}, {"band_labels": ("a", "b")}, UpdateDecision.REGENERATE, id="renamed bands"),
        pytest.param({"blue": ORIGINAL}, {"band_labels": ("red", "blue")}, UpdateDecision.KEEP, id="swapped band"),
        pytest.param({}, {"file_count": 1}, UpdateDecision.KEEP, id="fewer files"),
        pytest.param({}, {"file_count": None}, UpdateDecision.REGENERATE, id="fewer files in a VRT"),
    ],
)
def test_modified_source_must_not_have_lost_data(current_files, scene_changes, expected):
    assert decide_for_files({"red": MODIFIED} | current_files, scene=replace(SCENE, **scene_changes)) is expected


@pytest.mark.parametrize(("member_count", "expected"), [(9, UpdateDecision.KEEP), (13, UpdateDecision.REGENERATE)])
def test_store_must_not_have_lost_files(member_count, expected):
    assert decide_for_files({"store": STORE._replace(sample_hash=str(member_count))}, {"store": STORE}) is expected


@pytest.mark.parametrize(
    ("has_url_query", "expected"), [(False, UpdateDecision.REGENERATE), (True, UpdateDecision.REFUSE)]
)
def test_changed_remote_source_is_refused_if_its_url_has_a_query(has_url_query, expected):
    changed_files = {REMOTE_KEY: REMOTE._replace(sample_hash="b" * 16)}
    assert decide_for_files(changed_files, {REMOTE_KEY: REMOTE}, has_url_query=has_url_query) is expected


@pytest.mark.parametrize(("sha256", "expected"), [("polygon", UpdateDecision.SKIP), ("new", UpdateDecision.REGENERATE)])
def test_feature_geometry_is_part_of_the_source(sha256, expected):
    assert decide_for_files(RECORDED_FILES, feature_sha256=sha256) is expected


def test_unreadable_source_never_regenerates():
    assert decide_for_files({"red": MODIFIED}, is_readable=False, scene=None) is UpdateDecision.KEEP
    assert decide_for_files(RECORDED_FILES, is_readable=False, scene=None) is UpdateDecision.SKIP


def test_output_without_manifest_is_skipped():
    assert decide_update(PROVENANCE, SourceState(SourceManifest({"red": MODIFIED}))) is UpdateDecision.SKIP
