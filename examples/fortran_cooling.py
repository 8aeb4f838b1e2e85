"""Exports the heat equation to a Fortran project, and runs it. It needs CMake and gfortran."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import heat_equation

import orthotope as om


def write_project(folder: Path) -> None:
    """From here on, the project needs no Python."""
    shutil.copytree(Path(__file__).with_name("cooling"), folder, dirs_exist_ok=True)
    heat_equation.machine().export(folder / "Heat", (32, 64), om.Dirichlet(0))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"]):
            subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
        subprocess.run([Path(folder, "build", "cooling")], check=True)


if __name__ == "__main__":
    main()
