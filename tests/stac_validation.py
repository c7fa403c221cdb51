"""Offline validation of STAC items and of every extension that they declare."""

import jsonschema
import pystac.validation

SCHEMA_URL = "https://stac-extensions.github.io/{}/schema.json"
SCHEMA_URL_BY_PREFIX = {
    "proj": SCHEMA_URL.format("projection/v2.0.0"),
    "eo": SCHEMA_URL.format("eo/v1.1.0"),
    "raster": SCHEMA_URL.format("raster/v2.0.0"),
    "processing": SCHEMA_URL.format("processing/v1.2.0"),
}
# pystac bundles the official schemas of these extensions.
BUNDLED_PREFIXES = ("proj", "eo")
# For the others, the types of the fields that geosr writes. Any other field with their prefixes is an error.
FIELD_SCHEMAS = {
    "raster:scale": {"type": "number"},
    "raster:offset": {"type": "number"},
    "processing:lineage": {"type": "string"},
    "processing:software": {"type": "object", "additionalProperties": {"type": "string"}},
}


def validate_item(item):
    """Raise unless the dictionary `item` is valid and declares exactly the extensions whose fields it uses."""
    assets = list(item["assets"].values())
    bands = [band for asset in assets for band in asset["bands"]]
    used_urls = set()
    for fields in (item["properties"], *assets, *bands):
        for name, value in fields.items():
            prefix, separator, _ = name.partition(":")
            if not separator or prefix == "geosr":
                continue
            if prefix not in BUNDLED_PREFIXES:
                assert name in FIELD_SCHEMAS, f"no schema for the field {name}"
                jsonschema.validate(value, FIELD_SCHEMAS[name])
            used_urls.add(SCHEMA_URL_BY_PREFIX[prefix])
    assert set(item["stac_extensions"]) == used_urls, f"stac_extensions must be {sorted(used_urls)}"
    pystac.validation.validate_dict(
        item,
        extensions=[SCHEMA_URL_BY_PREFIX[prefix] for prefix in BUNDLED_PREFIXES],
        validator=pystac.validation.JsonSchemaSTACValidator(allow_list=[]),  # never downloads a schema
    )
