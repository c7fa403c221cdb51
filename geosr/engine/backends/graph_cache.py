"""A disk cache of compiled OpenVINO graphs, so that later runs need not import torch."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from ... import network
from ...files import get_cache_directory, remove_unused_files, write_atomically

MAX_UNUSED_DAYS = 30


def load_or_build_graphs(key: object, build_graphs: Callable[[], list[bytes]]) -> list[bytes]:
    """Return the cached graphs for the repr of `key`, building them if they are absent or damaged."""
    digest = hashlib.sha256(repr((_hash_source_code(), key)).encode()).hexdigest()
    path = get_cache_directory("openvino") / f"{digest[:32]}.graphs"
    with suppress(OSError, zlib.error):  # zlib's checksum detects damage
        graphs: list[bytes] = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()))
        with suppress(OSError):
            path.touch()
        return graphs
    remove_unused_files(path.parent.glob("*.graphs"), MAX_UNUSED_DAYS)
    graphs = build_graphs()
    with suppress(OSError), write_atomically(path, durable=False) as temporary_path:  # a full disk only costs time
        temporary_path.write_bytes(zlib.compress(msgspec.msgpack.encode(graphs), 1))
    return graphs


@cache
def _hash_source_code() -> str:
    paths = [*Path(network.__file__).parent.glob("*.py"), *Path(__file__).parent.glob("openvino_*.py")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(paths)))).hexdigest()
