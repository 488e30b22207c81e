"""What is public stays as it is, and the reference covers all of it."""

import ast
import json
import re
from pathlib import Path

import pytest
import torch

import fisherscope as fs
from fisherscope.cli.main import _COMMANDS
from tests.product import surface

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def test_signatures_attributes_flags_and_json_fields_are_as_pinned():
    pinned, found = (
        {line for lines in sections.values() for line in lines}
        for sections in (json.loads(surface.PINNED.read_text()), surface.describe())
    )
    removed, added = ("\n".join(sorted(lines)) for lines in (pinned - found, found - pinned))
    if removed:
        pytest.fail(f"Removed or changed, which breaks users:\n{removed}\n\nAdded:\n{added}")
    if added:
        pytest.fail(
            f"Only added:\n{added}\n\nTo keep these for good, document them and run "
            "`python -m tests.product.surface`."
        )


def test_the_api_page_lists_the_public_names_and_results_and_nothing_else():
    listed = re.findall(r"^::: fisherscope\.([\w.]+)", (DOCS / "api.md").read_text(), flags=re.M)
    classes = set(surface.records(surface.results())) - set(surface.exported().values())
    expected = {name.removeprefix("fs.") for name in surface.exported()}
    expected |= {f"{c.__module__}.{c.__name__}".removeprefix("fisherscope.") for c in classes}
    assert sorted(listed) == sorted(expected)


@pytest.mark.parametrize("command", _COMMANDS)
def test_the_command_page_lists_each_flag_and_no_other(command):
    section = (DOCS / "commands.md").read_text().split(f"\n## {command}\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, flags=re.M))
    flags = {flag for flag in surface.flags(command) if flag.startswith("-")}
    assert set(re.findall(r"`(-[\w-]+)", cells)) == flags


def test_type_checkers_see_each_name_where_it_is_loaded_from():
    imports = {
        alias.name: node.module.removeprefix("fisherscope.")
        for node in ast.walk(ast.parse(Path(fs.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fisherscope.")
        for alias in node.names
    }
    assert imports == fs._HOMES
