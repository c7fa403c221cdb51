"""Shipped model files, and the recipes that made them."""
