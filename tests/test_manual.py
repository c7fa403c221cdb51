"""The manual: its code blocks run, its links resolve, and its references are complete."""

import re
import shutil

import msgspec
import pytest
import typer
from support import EXAMPLE_PATH, REPOSITORY_ROOT, make_utm_transform, read_raster, run_shell, write_raster

from geosr.cli.main import app
from geosr.datasets.sensor import degrade_image
from geosr.training.recipe import Recipe

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def extract_code_blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def extract_section(page, heading):
    """Return the text from `heading`, such as "## train", to the next heading of the same or a higher level."""
    level = heading.count("#")
    match = re.search(rf"^{heading}\n(.*?)(?=^#{{1,{level}}} |\Z)", page.read_text(), re.DOTALL | re.MULTILINE)
    assert match, f"{page.name} has no section {heading!r}"
    return match[1]


def extract_first_column(text):
    return " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page):
    shutil.copytree(REPOSITORY_ROOT / "examples", "examples", ignore=shutil.ignore_patterns("*_x[0-9]*"))
    example = read_raster(EXAMPLE_PATH)
    for suffix, fine in (("", example[:, :192, :192]), ("2", example[:, 200:, 200:])):
        write_raster(f"wide{suffix}.tif", degrade_image(fine.astype("float32"), 3), transform=make_utm_transform(30))
        write_raster(f"tele{suffix}.tif", fine)
    for language, code in extract_code_blocks(page):
        if language == "python":
            run_shell('python -c "$1"', code)
        else:
            run_shell(re.sub(r"--steps \d+", "--steps 1", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / (target or page.name)
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target


@pytest.mark.parametrize("name", COMMANDS)
def test_command_reference_lists_exactly_the_options_of_command(name):
    section = extract_section(DOCS_DIRECTORY / "commands.md", f"## {name}")
    documented_flags = set(re.findall(r"`(--?[a-z][a-z-]*)", extract_first_column(section)))
    actual_flags = {flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("-")}
    assert documented_flags == actual_flags


def test_recipe_reference_lists_every_key():
    section = extract_section(DOCS_DIRECTORY / "own-sensor.md", "### Recipes")
    expected_keys = set()
    for field in msgspec.structs.fields(Recipe):
        if isinstance(field.default, msgspec.Struct):
            expected_keys.update(field.default.__struct_encode_fields__)
        else:
            expected_keys.add(field.encode_name)
    expected_keys.remove("peaks")  # training sets it, whatever the recipe says
    assert expected_keys - set(re.findall(r"`\[?(\w+)", extract_first_column(section))) == set()
