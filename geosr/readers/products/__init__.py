"""One module per product format. Each implements `base.ProductReader` and is listed in `readers.registry`."""
