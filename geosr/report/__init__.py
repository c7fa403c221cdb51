"""`geosr compare`: a report on an output, with previews, artifacts, local means, spectra and scores."""
