"""Install fisherscope as a user would, in new environments outside the checkout, and use it.

`python scripts/check_install.py` checks the wheel, each extra alone, and an install from git,
which sees only what is committed. Naming some of them, as in `... git qiskit`, checks only those.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from declarations import ROOT, extras

JOBS = Path(__file__).with_name("install_jobs.py")
BIN = "Scripts" if os.name == "nt" else "bin"


def run(environment: Path, *arguments: str | Path) -> None:
    """Run the environment's Python in an empty folder, where it cannot see the checkout."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        command = [environment / BIN / "python", "-I", *arguments]
        if subprocess.run(command, cwd=folder, env=variables).returncode:
            sys.exit(f"Failed in the {environment.name} environment: {' '.join(map(str, command))}")


def install(environment: Path, requirement: str | Path) -> None:
    options = ("--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt")
    run(environment, "-m", "pip", "install", *options, requirement)
    run(environment, "-m", "pip", "check", "--quiet")


def new_environment(path: Path) -> Path:
    venv.create(path, with_pip=True, symlinks=os.name != "nt")
    return path


def build_wheel(environment: Path, folder: Path) -> Path:
    """Return a wheel that holds every file of the package, py.typed and the template included."""
    run(environment, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    expected = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src" / "fisherscope").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    } | {"fisherscope/py.typed", "fisherscope/render/report.html.jinja"}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != expected:
        sys.exit(f"The wheel lacks {sorted(expected - held)} and adds {sorted(held - expected)}.")
    return wheel


def check_wheel(folder: Path, parts: list[str]) -> None:
    bare = new_environment(folder / "wheel")
    wheel = build_wheel(bare, folder / "dist")
    install(bare, wheel)
    if "wheel" in parts:
        run(bare, JOBS, "commands")
        run(bare, JOBS, "readme")
        run(bare, JOBS, "refusals")
        print("wheel: passed", flush=True)
    for extra in (part for part in parts if part in extras()):
        check_extra(bare, wheel, extra)


def check_extra(bare: Path, wheel: Path, extra: str) -> None:
    # Hard links copy torch in a moment. pip replaces files and never writes into them, so the
    # bare environment stays as it is.
    copy = shutil.copytree(bare, bare.with_name(extra), symlinks=True, copy_function=os.link)
    install(copy, f"{wheel}[{extra}]")
    run(copy, JOBS, extra)
    shutil.rmtree(copy)
    print(f"{extra}: passed", flush=True)


def check_git(folder: Path) -> None:
    environment = new_environment(folder / "git")
    install(environment, f"git+{ROOT.as_uri()}")
    run(environment, JOBS, "commands")
    print("git: passed", flush=True)


def main() -> None:
    known = ["wheel", *extras(), "git"]
    parts = sys.argv[1:] or known
    if unknown := set(parts) - set(known):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")
    with tempfile.TemporaryDirectory(prefix="fisherscope-install-") as folder:
        if set(parts) != {"git"}:
            check_wheel(Path(folder), parts)
        if "git" in parts:
            check_git(Path(folder))


if __name__ == "__main__":
    main()
