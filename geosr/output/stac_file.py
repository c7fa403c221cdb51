"""The file of an output's STAC item: its path, its owner and its checksum."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..errors import OutputError
from ..files import write_atomically
from .checksum import compute_digest

FINGERPRINT_PROPERTY = "geosr:fingerprint"
CHECKSUM_PROPERTY = "geosr:seal"


class ItemSubject(NamedTuple):
    """The output that an item describes."""

    file_name: str
    fingerprint: str


def read_item_subject(item_path: Path) -> ItemSubject | None:
    """Return None if the file is missing or is not an item that geosr wrote."""
    try:
        content = item_path.read_bytes()
        if FINGERPRINT_PROPERTY.encode() not in content:  # avoids parsing a large GeoJSON file
            return None
        item = json.loads(content)
        return ItemSubject(Path(unquote(item["assets"]["data"]["href"])).name, item["properties"][FINGERPRINT_PROPERTY])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def find_item_path(output_path: Path) -> Path:
    """Return `NAME.json` for `NAME.EXT`, or `NAME.EXT.json` if the shorter name belongs to another output."""
    short_path = output_path.with_suffix(".json")
    long_path = output_path.with_name(f"{output_path.name}.json")
    if _is_item_of(long_path, output_path):
        return long_path
    subject = read_item_subject(short_path)
    return long_path if subject and subject.file_name != output_path.name else short_path


def has_current_item(output_path: Path, fingerprint: str) -> bool:
    return read_item_subject(find_item_path(output_path)) == ItemSubject(output_path.name, fingerprint)


def validate_item_destination(output_path: Path, overwrite: bool) -> None:
    """Raise OutputError if writing the item would replace another file, or an edited item without `overwrite`."""
    item_path = find_item_path(output_path)
    if not item_path.exists():
        return
    if not _is_item_of(item_path, output_path):
        raise OutputError(
            f"{item_path} exists and is not geosr's item for {output_path.name}; move it, or rename the output."
        )
    if not overwrite and _is_item_edited(item_path):
        raise OutputError(f"{item_path} is out of date, but has been edited; add --overwrite to replace it.")


def write_item(item_path: Path, item: dict[str, Any]) -> None:
    """Write `item` with a checksum of its content."""
    parsed_item = json.loads(json.dumps(item))  # the checksum is verified on the parsed file
    parsed_item["properties"][CHECKSUM_PROPERTY] = compute_digest(parsed_item)
    with write_atomically(item_path) as temporary_path:
        temporary_path.write_text(json.dumps(parsed_item, indent=1))


def remove_stale_item(output_path: Path, fingerprint: str, overwrite: bool) -> None:
    """Remove the item of a previous version of the output. An edited item is removed only with `overwrite`."""
    item_path = find_item_path(output_path)
    subject = read_item_subject(item_path)
    is_stale = subject and subject.file_name == output_path.name and subject.fingerprint != fingerprint
    if is_stale and (overwrite or not _is_item_edited(item_path)):
        item_path.unlink()


def _is_item_of(item_path: Path, output_path: Path) -> bool:
    subject = read_item_subject(item_path)
    return subject is not None and subject.file_name == output_path.name


def _is_item_edited(item_path: Path) -> bool:
    item = json.loads(item_path.read_bytes())
    checksum = item["properties"].pop(CHECKSUM_PROPERTY, None)
    return checksum is not None and checksum != compute_digest(item)
