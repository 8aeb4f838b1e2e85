"""Exported libraries, used from C and Fortran through CMake. The programs are in drivers/."""

import os
import re
import shutil
import subprocess

import fortran_cooling
import numpy as np
import pytest
from helpers.cmake import FLAGS, WARNINGS, build, run, write_project
from helpers.exports import NVCC_STRICT, RIPPLE, ripple
from numpy.testing import assert_array_equal
from tools import needs

import orthotope as om
from orthotope.runtime.toolchain import compiler, device

PLATE = {"boundary": ["open", "cyclic"], "sizes": {"log": (3, 2)}}
# For each language: its driver, and the ending of the targets that it links.
PROGRAMS = {"C": ("bindings.c", ""), "Fortran": ("bindings.f90", "_fortran")}
ORDER = (1, 2, 0)  # not its own inverse
AWKWARD = {
    "boundary": ["open", "cyclic", "cyclic"],
    "layout": {
        "u": om.Layout("F"),
        "pair": om.Layout(ORDER, "aos"),
        "tiled": om.Layout(ORDER, components=2, stride=2),
    },
}
MACHINES = ("Plate", "Plate_run")


def plate():
    m = om.Machine("Plate", ndim=2)
    u, q = m.array("u"), m.array("q", "float32", components=2)
    hot, level = m.array("hot", "bool"), m.array("level", "uint8", axes=(0,))
    rate, count, done = m.scalar("rate"), m.scalar("count", "int32"), m.scalar("done", "bool")
    log = m.table("log", (None, 2))

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, t + b.load(rate) * (t[2, 1] - t[-1, 0]))
        b.store(q, om.cast(om.Vector([t, t * t]), "float32"))
        b.store(hot, t > 12)
        b.store(level, om.cast(40 * b.index(0), "uint8"))
        b.store(log, b.load(rate) + b.load(count), at=(b.load(count), 1))
        b.store(count, b.load(count) + 1)
        b.store(done, b.load(count) >= 2)

    return m


def awkward():
    """Its om_Plate_run_step would be Plate's, but for the rule on prefixes."""
    m = om.Machine("Plate_run", ndim=3)
    terms = [m.scalar(name) for name in ("T", "t", "ρ", "int", "threads")]
    total = m.scalar("exponent")
    u, pair, tiled = m.array("u"), m.array("pair", components=2), m.array("tiled", components=2)

    @m.kernel
    def new(b):
        b.store(total, sum(map(b.load, terms)))
        b.store(pair, b.load(tiled) + b.load(u)[-1, 0, 0])
        b.store(tiled, 2 * b.load(tiled))

    for name in ("NAN", "create", "handle", "self", '*/ "|`\\', "x" * 54):
        m.array(name, "uint64", axes=[0])
    m.scalar("stat", "bool")
    m.sequence("k" * 54, "new")
    return m


def build_driver(folder, language, command, *options):
    driver, ending = PROGRAMS[language]
    write_project(folder, language, command, driver, {name: name + ending for name in MACHINES})
    return build(folder, *options) / "driver"


def check_against_numpy(driver):
    sim = plate().build((7, 5), **PLATE, backend="numpy")
    sim["u"] = np.fromfunction(lambda i, j: i * i + 3 * j, (7, 5))
    sim["rate"] = 0.3
    sim.run("step", 3)
    parts = sim.read("q", margins=True), sim.read("hot", margins=True), sim["level"]
    parts += sim["log"], sim.read("u", margins=True), 11111
    sim = awkward().build((4, 3, 2), **AWKWARD, backend="numpy")
    sim["u"] = np.fromfunction(lambda i, j, k: i + 10 * j + 100 * k, (4, 3, 2))
    sim["tiled"] = 1000 * np.arange(60).reshape(2, 3, 2, 5).transpose(0, 3, 1, 2)[:, 1:]
    sim.run("new")
    parts += sim["pair"], sim["tiled"]
    printed = run(driver, env={"PATH": ""}).split()
    assert_array_equal(np.array(printed, float), np.concatenate(parts, axis=None, dtype=float))


@pytest.mark.parametrize(
    ("language", "tools"),
    [("C", {"CC": "clang", "CXX": "clang++"}), ("Fortran", {"FC": "gfortran", "CXX": "g++"})],
    ids=["C", "Fortran"],
)
def test_two_machines_as_subdirectories_and_then_as_packages(
    language, tools, tmp_path, monkeypatch
):
    needs("cmake", *tools.values())
    for variable, tool in tools.items():
        monkeypatch.setenv(variable, tool)
    first, second, prefix = tmp_path / "one two", tmp_path / "second", tmp_path / "prefix"
    plate().export(first / "Plate", (3, 8), **PLATE, math="strict")
    awkward().export(first / "Plate_run", (2, 3, 4), **AWKWARD)
    driver = build_driver(first, language, "add_subdirectory({})", "-DPlate_run_OPENMP=OFF")
    check_against_numpy(driver)

    run("cmake", "--install", driver.parent, "--prefix", prefix)
    shutil.rmtree(first)
    second.mkdir()
    driver = build_driver(
        second, language, "find_package({} REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    check_against_numpy(driver)

    if language == "Fortran":  # a failure without stat
        result = subprocess.run([driver, "fail"], capture_output=True, text=True)
        assert result.returncode == 1
        assert "Plate: the size of axis 0 must be at least 1" in result.stderr


def test_the_fortran_example_and_the_sample_program(tmp_path):
    needs("cmake", "g++", "gfortran")
    fortran_cooling.write_project(tmp_path)
    built = build(tmp_path, "-DHeat_SAMPLE=ON", "-DHeat_NATIVE=OFF")
    errors = np.loadtxt(run(built / "cooling", env={"PATH": ""}).splitlines(), skiprows=1)[:, 2]
    assert len(errors) == 5
    assert errors.max() < 2e-4
    assert "2048 cells\ntemperature(0, 0) = 1\n" in run(built / "Heat" / "Heat_sample")


def test_a_c_project_links_a_cuda_library(tmp_path):
    needs("cmake", "nvcc", "gfortran")
    folder = ripple().export(tmp_path / "Ripple", **RIPPLE, language="cuda")
    write_project(tmp_path, "C", "add_subdirectory({})", "device.c", {"Ripple": "Ripple"})
    strict = f"-DCMAKE_CUDA_FLAGS_DEBUG={' '.join(NVCC_STRICT)}"
    run(build(tmp_path, strict) / "driver", env=os.environ | {"PATH": ""})
    run("gfortran", *FLAGS["Fortran"].split(), "-c", folder / "Ripple.f90", cwd=tmp_path)


def test_fortran_keeps_the_order_of_a_column_major_export(tmp_path):
    text = (
        plate().export(tmp_path, (3, 8), **PLATE, layout=om.Layout("F")) / "Plate.f90"
    ).read_text()
    assert "wanted([1, 2]) = sizes" in text and "lower_margins(2) = [1, 0]" in text
    assert "whole, extents([2, 3, 1]))\n    array(0:, 1:, 1:) => whole" in text


def test_an_empty_machine_has_clean_bindings(tmp_path):
    needs("g++", "gfortran")
    om.Machine("Work", ndim=6).export(tmp_path, (1,) * 6, "cyclic")
    run("g++", *WARNINGS.split(), "-std=c++17", "-c", "Work_c.cpp", cwd=tmp_path)
    run("gfortran", *FLAGS["Fortran"].split(), "-c", "Work.f90", cwd=tmp_path)


@pytest.mark.parametrize("math", ["strict", "fused", "fast"])
def test_cmake_has_the_flags_of_the_back_ends(math, tmp_path):
    common = [flag for flag in compiler._COMMON if flag.startswith("-fno-")]
    for language, flags in [
        ("cpp", common + compiler._MATH[math]),
        ("cuda", device.MATH_OPTIONS[math]),
    ]:
        om.Machine("M", ndim=1).export(tmp_path, 4, "cyclic", language=language, math=math)
        assert f" {' '.join(flags)})" in (tmp_path / "CMakeLists.txt").read_text()


def test_the_longest_names_fit_fortran(tmp_path):
    m = om.Machine("M" * 46, ndim=6)
    m.array("a" * 54, components=2)
    m.scalar("f" * 7, "bool")
    m.kernel(lambda b: None, name="k" * 54)
    m.export(tmp_path, (2,) * 6, "open", layout=om.Layout((1, 0, 2, 3, 4, 5), 1024, 1024))
    text = (tmp_path / f"{m.name}.f90").read_text()
    assert max(map(len, text.splitlines())) <= 132
    assert max(map(len, re.findall(r"\w+", re.sub(r'".*"', "", text)))) == 63


@pytest.mark.parametrize(
    ("machine", "scalar", "dtype", "refused"),
    [("M" * 47, "s", "int8", "M"), ("M", "s" * 55, "int8", "s"), ("M" * 46, "f" * 8, "bool", "f")],
)
def test_a_longer_name_is_refused(machine, scalar, dtype, refused, tmp_path):
    m = om.Machine(machine, ndim=1)
    m.scalar(scalar, dtype)
    with pytest.raises(om.OrthotopeError, match=f"(?s)'{refused}+' is too long.* by 1 "):
        m.export(tmp_path, 4, "cyclic")
    assert not list(tmp_path.iterdir())


def test_the_files_are_the_same_each_time(tmp_path):
    first, second = (awkward().export(tmp_path / name, (2, 3, 4), **AWKWARD) for name in "ab")
    for file in first.iterdir():
        assert file.read_bytes() == (second / file.name).read_bytes()
