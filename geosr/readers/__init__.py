"""Conversion of paths and URLs to scenes: `open_scene`, the product readers, and the search of directories."""
