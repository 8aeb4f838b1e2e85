"""Builds CMake projects that use exported libraries."""

import subprocess

from tools import ROOT

DRIVERS = ROOT / "tests/emit/export/drivers"
WARNINGS = "-Wall -Wextra -Werror"
FLAGS = {
    "CXX": WARNINGS,
    "C": f"{WARNINGS} -std=c99 -pedantic",
    "Fortran": f"{WARNINGS} -std=f2008 -pedantic -fcheck=bounds,pointer",
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(folder, *options):
    flags = [f"-DCMAKE_{language}_FLAGS={flags}" for language, flags in FLAGS.items()]
    flags += [f"-DCMAKE_{language}_FLAGS_DEBUG=-O0" for language in FLAGS]  # -g takes time
    run("cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Debug", *flags, *options, cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    return folder / "build"


def write_project(folder, language, command, driver, targets):
    """One with that language alone. `command` makes each machine's targets known."""
    lines = [
        "cmake_minimum_required(VERSION 3.21)",
        f"project(user LANGUAGES {language})",
        *(command.format(name) for name in targets),
        f'add_executable(driver "{DRIVERS / driver}")',
        *(f"target_link_libraries(driver {name}::{target})" for name, target in targets.items()),
    ]
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
