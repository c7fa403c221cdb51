"""The wheel's contents. An editable installation would hide a package that is missing from it."""

import tomllib

from support import REPOSITORY_ROOT


def test_every_package_is_listed_for_the_wheel():
    listed_packages = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = {path.parent.relative_to(REPOSITORY_ROOT) for path in (REPOSITORY_ROOT / "geosr").rglob("*.py")}
    assert {".".join(directory.parts) for directory in directories} == set(listed_packages) - {"geosr.weights"}
