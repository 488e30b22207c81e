"""Check that pyproject.toml declares what the source imports, and nothing else.

An extra's packages are imported with `import_extra`, which must name that extra, or plainly in
the adapter of the same name, which is loaded only for that framework's models.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from declarations import ROOT, dependencies, extras

PACKAGE = ROOT / "src" / "fisherscope"
_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "distributed": "dask",
    "sklearn": "scikit-learn",
}


def imports(path: Path) -> Iterator[tuple[str, str | None]]:
    """Yield each module that a file imports, with the extra that may provide it."""
    folder, *inside = path.relative_to(PACKAGE).with_suffix("").parts
    adapter = inside[0].partition("_")[0] if folder == "adapters" else None
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    loops = {ast.unparse(node.target): node.iter for node in nodes if isinstance(node, ast.For)}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.name, adapter) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module, adapter
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "import_extra":
            (module,), (extra,) = node.args, node.keywords
            names = loops[module.id] if isinstance(module, ast.Name) else ast.List([module])
            yield from ((name, ast.literal_eval(extra.value)) for name in ast.literal_eval(names))


def faults() -> Iterator[str]:
    groups = {None: dependencies(), **extras()}
    unused = {(group, name) for group, names in groups.items() for name in names}
    for path in sorted(PACKAGE.rglob("*.py")):
        for module, extra in imports(path):
            top = module.partition(".")[0]
            if top == "fisherscope" or top in sys.stdlib_module_names:
                continue
            name = _DISTRIBUTIONS.get(top, top.replace("_", "-"))
            homes = {(group, name) for group in (None, extra) if name in groups.get(group, ())}
            unused -= homes
            if not homes:
                yield f"{path.relative_to(ROOT)} imports {name}, which is not declared for it."
    yield from sorted(f"{name} is declared, and never imported." for _, name in unused)


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
