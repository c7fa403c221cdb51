"""Inferring what a scene's metadata omits: band roles, nodata, categorical bands, units and earlier resampling.

Most functions take a `Scene` and return an updated copy, with a note for each inference. `complete_scene`, in
`geosr.readers`, applies them in order.
"""
