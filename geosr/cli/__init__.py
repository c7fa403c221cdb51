"""One module per command. Commands import the rest of geosr lazily, so that `--help` starts quickly."""
