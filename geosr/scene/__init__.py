"""The data model of an input: a `Scene` of `Band`s, with their names, masks and regions.

Planning and rendering use only this model, so they do not depend on the format that a scene was read from.
"""
