"""Deciding whether an existing output is up to date, and updating it if it is not."""
