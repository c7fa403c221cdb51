#!/bin/bash
# From a STAC search to COGs of one area: stac_search.sh API WEST SOUTH EAST NORTH START/END
set -euo pipefail
curl -fsS "$1/search?collections=sentinel-2-l2a&limit=100&bbox=$2,$3,$4,$5&datetime=$6" |
  jq -r '.features[].links[] | select(.rel == "self") | .href' |
  geosr upscale --from-list - --bounds "$2" "$3" "$4" "$5" --geographic --scale 4 --stac -o upscaled/
