"""Guarantees that opening a local file causes no network request."""

import html
import os
import re

from ..errors import InputError
from .file_headers import is_xml_dataset, read_header
from .limits import MAX_METADATA_BYTES

# An invalid proxy blocks the links that `reject_remote_links` cannot see, such as those in an archive or a sidecar.
OFFLINE_GDAL_OPTIONS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://none",
    "GDAL_HTTPS_PROXY": "offline://none",
}

_LINK_ELEMENT_PATTERN = re.compile(
    r"<(?:SourceFilename|SourceDataset|IndexDataset|\w*Url)\b[^>]*>(?:<!\[CDATA\[)?([^<]*?)(?:\]\]>)?<", re.IGNORECASE
)
_REMOTE_LINK_PATTERN = re.compile(
    r"(?<!vrt)(?<!file)://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs|hdfs)|^(EEDAI|PLMOSAIC|DAAS):", re.IGNORECASE
)


def reject_remote_links(path: str, ancestor_paths: frozenset[str] = frozenset()) -> None:
    """Raise `InputError` if the local XML dataset `path`, or one that it references, links to a server.

    `ancestor_paths` are the datasets that reference `path`. They end the recursion in a cycle.
    """
    if path in ancestor_paths or not is_xml_dataset(path):
        return
    xml = read_header(path, MAX_METADATA_BYTES).decode(errors="replace")
    for escaped_link in set(_LINK_ELEMENT_PATTERN.findall(xml)):
        link = html.unescape(escaped_link).strip()
        if _REMOTE_LINK_PATTERN.search(link):
            raise InputError(
                f"{path} is a local file that links to a server, which is not allowed. Pass the URL as the input."
            )
        # A link is relative either to the working directory or to the dataset.
        linked_paths = {os.path.realpath(link), os.path.realpath(os.path.join(os.path.dirname(path), link))}
        for linked_path in linked_paths:
            reject_remote_links(linked_path, ancestor_paths | {path})
