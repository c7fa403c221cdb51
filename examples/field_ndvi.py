"""Each field's NDVI on each date, as CSV: python examples/field_ndvi.py fields.geojson ITEM.json...

The items are Sentinel-2 L2A, and each field has a `name`.
"""

import json
import sys
from pathlib import Path

import odc.stac
import pystac
import xarray
from odc.geo.geom import Geometry, unary_union

import geosr

features = json.loads(Path(sys.argv[1]).read_text())["features"]
fields = {feature["properties"]["name"]: Geometry(feature["geometry"], "EPSG:4326") for feature in features}
items = [pystac.Item.from_file(path) for path in sys.argv[2:]]
bands = ["red", "nir", "scl"] if "red" in items[0].assets else ["B04", "B08", "SCL"]
cube = odc.stac.load(items, bands, geopolygon=unary_union(fields.values()), chunks={})

# odc-stac drops the properties that identify the dates with Sentinel-2's offset.
properties_by_time = {item.datetime.replace(tzinfo=None): item.properties for item in items}
for key in ("s2:processing_baseline", "earthsearch:boa_offset_applied"):
    cube.coords[key] = "time", [properties_by_time[time].get(key) for time in cube.indexes["time"]]

upscaled = geosr.upscale(cube, 4, reflectance=True, mask_clouds=True)
red, nir = upscaled[bands[0]], upscaled[bands[1]]
ndvi = ((nir - red) / (nir + red)).reset_coords(drop=True).odc.assign_crs(cube.odc.crs)
means = xarray.Dataset({name: ndvi.odc.crop(field).mean(("y", "x")) for name, field in fields.items()})
means.compute().to_pandas()[list(fields)].round(3).to_csv(sys.stdout)
