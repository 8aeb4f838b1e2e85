"""The exported classes, built with warnings as errors and run. CUDA's need the shim or a GPU."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.drivers import (
    STRICT,
    TESTS,
    build,
    language_of,
    on_gpu,
    program,
    run,
    works,
)
from helpers.exports import RIPPLE, ripple
from helpers.golden import CASES, golden_machine
from soak import draw_batch, merged

import orthotope as om
from orthotope.emit.export.spelling import class_name, member_names
from orthotope.testing.choices import Seeded
from orthotope.testing.comparison import differences, snapshot
from orthotope.testing.program import _execute
from orthotope.testing.settings import draw_layout


def paraiso_driver(case):
    """Prints every static after each call, with nothing but the members of Paraiso's class."""
    axes = range(len(case["shape"]))
    loops = "".join(
        f"for (int i{k} = -sim.om_lower_margin_{k}(); "
        f"i{k} < sim.om_size_{k}() + sim.om_upper_margin_{k}(); ++i{k}) "
        for k in axes
    )
    cell = ", ".join(f"i{k}" for k in axes)
    yield f'{{ {case["name"]} sim; std::printf("%d %d ", sim.om_size(), sim.om_memory_size());'
    for call in case["calls"]:
        yield f"sim.{call}();"
        for name in case["arrays"]:
            yield f'{loops}{{ int& x = sim.{name}({cell}); std::printf("%d ", x); }}'
            yield f"{{ std::vector<int>& all = sim.{name}();"
            yield 'for (int x : all) std::printf("%d ", x); }'
        yield from (f'{{ int& x = sim.{s}(); std::printf("%d ", x); }}' for s in case["scalars"])
    yield "}"


def paraiso_output(case):
    yield np.prod(case["shape"])
    yield np.prod(np.sum([case[key] for key in ("shape", "lower_margin", "upper_margin")], axis=0))
    for after in case["after"]:
        for name in case["arrays"]:
            yield from 2 * [*np.ravel(after[name])]
        yield from (after[name] for name in case["scalars"])


@pytest.mark.parametrize(
    ("toolchain", "name"), [("clang", "diagonals_2d_open"), ("shim", "one_kernel_sets_the_margin")]
)
def test_paraisos_driver_prints_what_it_did(toolchain, name, tmp_path):
    (case,), language = [case for case in CASES if case["name"] == name], language_of(toolchain)
    golden_machine(case).export(tmp_path, case["shape"], case["boundary"], language=language)
    printed = build(toolchain, tmp_path, program([name], [*paraiso_driver(case)]))()
    assert [*map(int, printed.split())] == [*paraiso_output(case)]


def export_program(whole, folder, language):
    names = _execute(f"{whole._declarations()}\noptions = dict({', '.join(whole._options())})")
    names["m"].export(folder, **names["options"], language=language, math="strict")


def each_cell(variable, name):
    """The loops over a static in NumPy's order, whatever its layout, and the cell in them."""
    if not variable.axes:
        is_table = bool(variable.table)
        return (f"for (auto& x : m.{name}()) ", "x") if is_table else ("", f"m.{name}()")
    ranges = {"c": (0, variable.components)} if variable.components else {}
    for k in variable.axes:
        cells = f"m.om_size_{k}() + m.om_upper_margin_{k}()"
        faces = f"m.om_memory_size_{k}() - m.om_lower_margin_{k}()"
        ranges[f"i{k}"] = f"-m.om_lower_margin_{k}()", faces if k in variable.faces else cells
    loops = (
        f"for (int {i} = {start}; {i} < {stop}; ++{i}) " for i, (start, stop) in ranges.items()
    )
    return "".join(loops), f"m.{name}({', '.join(ranges)})"


def replaying_driver(whole, programs):
    """Reads a state, makes the calls and writes the state. Its arguments are the sizes."""
    sizes = ", ".join(f"std::atoi(words[{k + 1}])" for k in range(len(whole.shape)))
    cells = []
    for each in whole.variables:
        parts = [".real", ".imag"] if "complex" in str(each.dtype) else [""]
        found = [each_cell(each, x) for x in member_names([each.name + x for x in parts], "Random")]
        pointers = ", ".join(f"&{x}" for _, x in found)
        cells.append((f"{found[0][0]}for (auto* p : {{{pointers}}}) ", "*p"))
    return program(
        ["Random"],
        [
            f"Random m = words[1] ? Random({sizes}) : Random();",
            *(
                f"{loops}if (!std::fread(&{x}, sizeof {x}, 1, stdin)) return 1;"
                for loops, x in cells
            ),
            *(f"m.{each.kernel}({each.steps});" for each in programs),
            *(f"{loops}std::fwrite(&{x}, sizeof {x}, 1, stdout);" for loops, x in cells),
        ],
    )


def shuffled(whole):
    """A few seeds might draw no order and no layout. In 3D, this order is not its own inverse."""
    ndim, arrays = len(whole.shape), [each for each in whole.variables if each.axes]
    layouts = {each: draw_layout(Seeded(each.name), ndim) for each in arrays[::2]}
    schedule = replace(whole.schedule, order=(*range(1, ndim), 0))
    return replace(whole, schedule=schedule, layouts=(*(layouts | dict(whole.layouts)).items(),))


def check_random_programs(toolchain, seed, count, folder):
    programs = draw_batch(seed, count)
    least = merged(programs)
    sides = {1: [64], 2: [9, 32], 3: [5, 6, 16]}.get(len(least.shape), least.shape)
    whole = replace(least, shape=tuple(sides), threads=2, extreme=True)
    whole = whole if seed % 2 else shuffled(whole)
    export_program(whole, folder, language_of(toolchain))
    driver = build(toolchain, folder, replaying_driver(whole, programs))
    larger = tuple(n + 3 for n in sides) if len(sides) < 4 else (*sides[:-1], 21)
    is_stretched = any("arange" in each for each in whole.domain)  # which fixes the size
    for shape in [whole.shape] if is_stretched else [whole.shape, least.shape, larger]:
        reference = replace(whole, shape=shape).build(backend="numpy")
        before = b"".join(each.tobytes() for each in snapshot(reference).values())
        output = driver(*(() if shape == whole.shape else shape), input=before)
        for each in programs:
            reference.run(each.kernel, each.steps)
        found, expected = {}, snapshot(reference)
        for name, like in expected.items():
            found[name] = np.frombuffer(output, like.dtype, like.size).reshape(like.shape)
            output = output[like.nbytes :]
        assert not differences(reference, found, expected, whole._rtol()), shape


@pytest.mark.parametrize(
    ("toolchain", "seed"),
    [
        ("gcc-openmp-optimised", 0),
        ("clang-openmp", 3),
        ("shim", 6),
        *map(on_gpu, (0, 3, 6)),
    ],
)
def test_random_programs_give_the_references_bits_at_any_size(toolchain, seed, tmp_path):
    check_random_programs(toolchain, seed, 3, tmp_path)


SCENES = ["initial_state", "copies", "moves", "views", "bad_arguments", "resized_vector", "until"]
SCENES += ["tables", "loops", "bound_arrays", "bound_copies", "unfit_memory"]
SCENES += ["bound_column_major", "no_view", "bound_with_no_view"]


# One test for each language, because each of xdist's workers would build its own driver.
@pytest.mark.parametrize(
    ("toolchain", "scenes"),
    [
        ("gcc-openmp-sanitized", SCENES),
        ("shim-sanitized", [*SCENES, "traffic", "passes_and_graphs", "streams"]),
        on_gpu(["initial_state", "copies", "moves", "until", "tables", "loops", "no_view"]),
    ],
    ids=["cpp", "shim", "gpu"],
)
def test_the_class_in_use(toolchain, scenes, tmp_path):
    ripple().export(tmp_path, **RIPPLE, language=language_of(toolchain))
    driver = build(toolchain, tmp_path, (Path(__file__).parent / "drivers/ripple.cpp").read_text())
    for scene in scenes:
        driver(scene)

    # On a GPU: passes and a single step; graphs; rows that are no whole number of vectors; and the
    # longest columns that cyclic reduction takes.
    for n0, n1, steps in [(6, 8, 5), (6, 8, 67), (5, 37, 35), (1, 4, 4), (31, 5, 1)]:
        sim = ripple().build(**RIPPLE | {"shape": (n0, n1)}, backend="numpy")
        sim["u"] = np.fromfunction(lambda i, j: (7 * i + j * j) % 11, (n0, n1))
        sim["phi"] = sim["u"]
        sim["tracers"] = np.fromfunction(lambda c, i, j: 100 * c + i + j * j, (9, n0, n1))
        sim["points"], sim["limit"] = [[0, 3], [n0 - 1, n1 - 2]], 4
        sim.run("experiment")
        sim.run("step", steps)
        expected = [sim.read(name, margins=True) for name in ("u", "old", "traces", "phi")]
        expected += [sim.read("tracers", margins=True).transpose(0, 2, 1)]
        printed = [*map(float.fromhex, driver(n0, n1, steps).decode().split())]
        np.testing.assert_allclose(printed, np.concatenate(expected, axis=None), rtol=1e-13)


def test_clang_finds_no_fault_in_the_class(tmp_path):
    if not works("clang++"):
        pytest.skip("clang++ is missing")
    run("clang++", *STRICT, "-fsyntax-only", ripple().export(tmp_path, **RIPPLE) / "Ripple.cpp")


# In Python and in C++.
ARRAYS = {
    **{name: f"{name}_" for name in ("int", "NAN", "om_size", "om_data", "std", "Awkward")},
    **{name: name for name in ("i0", "component", "n0", "data", "u", "U", "u_", "threadIdx")},
    "ρ": "rho",
    "om_view_int": "om_view_int_2_",
    '*/ "a\\\nb ??/': "a_b",
}
SCALARS = {
    **{name: name for name in ("i", "main", "steps", "flag", "which", "state", "size_t", "Index")},
    **{name: name for name in ("omp_get_max_threads", "cudaStreamSynchronize", "long" * 10)},
    **{name: f"{name}_" for name in ("new", "errno", "M_PI", "CUstream_st")},
}
KERNELS = {"u": "u_2", "M_PI": "M_PI_2_", "delete": "delete_", "repeat": "repeat", "om": "om"}


@pytest.mark.parametrize("toolchain", ["clang-openmp", "shim"])
def test_awkward_names(toolchain, tmp_path):
    m = om.Machine("Awkward", ndim=1)
    statics = [m.array(name, "int32") for name in ARRAYS]
    statics += [m.scalar(name, "int32") for name in SCALARS]
    m.scalar("most_steps", "bool")
    source = "def kernel(b):\n  for each in chosen: b.store(each, b.load(each) + 1)"
    for number, name in enumerate(KERNELS):
        names = {"chosen": [] if number else statics}
        exec(compile(source, '*/ "trailing\\', "exec"), names)
        m.kernel(names["kernel"], name=name)
    m.export(tmp_path, 3, "cyclic", language=language_of(toolchain))

    cells = [*(f"m.{name}(2)" for name in ARRAYS.values()), *map("m.{}()".format, SCALARS.values())]
    lines = ["Awkward m;", *(f"{cell} = {n};" for n, cell in enumerate(cells))]
    lines += [f"m.{name}();" for name in KERNELS.values()]
    lines += [f'std::printf("%d ", {cell});' for cell in cells]
    printed = build(toolchain, tmp_path, program(["Awkward"], lines))()
    assert [*map(int, printed.split())] == [*range(1, len(cells) + 1)]


@pytest.mark.parametrize(
    ("text", "name"),
    [("time", "time_"), ("exp", "exp_"), ("math", "math_"), ("size_t", "size_t_"), ("../x", "x")],
)
def test_a_class_avoids_the_standard_librarys_names(text, name):
    assert class_name(text) == name


@pytest.mark.parametrize("toolchain", ["clang", "shim"])
def test_two_machines_with_no_arrays_and_no_kernels(toolchain, tmp_path):
    # They are named after things in the generated code.
    idle, counter = om.Machine("n0", 1), om.Machine("State", 1)
    idle.array("a")
    n = counter.scalar("n", "int32")
    counter.kernel(lambda b: b.store(n, b.load(n) + b.size(0)), name="tick")
    for m in (idle, counter):
        m.export(tmp_path / m.name, 3, "cyclic", language=language_of(toolchain))
    lines = [
        "n0 idle; State counter(5); idle.a(2) = 4; counter.tick(3);",
        'std::printf("%d %g %d", idle.om_size(), n0(idle).a(2), counter.n());',
    ]
    driver = program(["n0", "State"], lines)
    assert build(toolchain, tmp_path, driver, [*tmp_path.iterdir()])() == b"3 4 15"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def export_several(folder):
    for language in ("cpp", "cuda"):
        m = ripple()
        m.sequence("twice", "step", "step")
        m.export(Path(folder, "ripple", language), **RIPPLE, language=language)
        export_program(merged(draw_batch(0, 2)), Path(folder, "random", language), language)


def test_the_same_bytes_on_every_run(tmp_path):
    export_several(tmp_path)
    first = contents(tmp_path)
    script = f"import sys; sys.path[:] = {sys.path}; import {__name__} as t\n"
    script += f"t.export_several({str(tmp_path)!r})"
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    run(sys.executable, "-c", script, cwd=TESTS, env=os.environ | {"PYTHONHASHSEED": seed})
    assert contents(tmp_path) == first


@pytest.mark.parametrize("language", ["cpp", "cuda"])
def test_the_class_is_readable(language, tmp_path):
    ripple().export(tmp_path, **RIPPLE, language=language)
    source = (tmp_path / f"Ripple.{'cu' if language == 'cuda' else 'cpp'}").read_text()
    assert "exports.py:" in source and str(TESTS) not in source
    assert language == "cpp" or "step_times2_stage0_unaligned" in source  # a pass for any row
    lines = (source + (tmp_path / "Ripple.hpp").read_text()).splitlines()
    assert not [line for line in lines if len(line) > 100 or line != line.rstrip()]


def test_limits_and_layouts_are_stated_in_the_users_axes(tmp_path):
    m = om.Machine("Box", ndim=3)
    u, _ = m.array("u"), m.array("v", components=3)
    m.kernel(lambda b: b.store(u, 1, region=np.s_[4, 0, 2]), name="poke")
    m.kernel(
        lambda b: b.store(u, om.solve_tridiagonal(-1, 3, -1, b.load(u), axis=0, fill=False)),
        name="solve",
    )
    schedule = om.Schedule(order=(1, 2, 0), solver="reduction")
    layout = {"v": om.Layout((1, 2, 0), components=4)}
    m.export(tmp_path, (7, 2, 3), om.Clamp(), language="cuda", schedule=schedule, layout=layout)
    readme = (tmp_path / "README.md").read_text()
    # The axis, its place in Fortran, and its default, least and most sizes.
    assert int(readme.partition("\n| 0 | 1 | 7 | 5 | ")[2].split()[0]) <= 1024  # a block
    for row in (f"1 | 3 | 2 | 1 | {2**28}", f"2 | 2 | 3 | 3 | {2**28}"):
        assert f"\n| {row} |" in readme
    assert "| `u` | order (1, 2, 0) | `(i0, i2, i1)` |" in readme
    for name in ("README.md", "Box.hpp", "Box.h", "Box.f90"):
        assert "order (1, 2, 0), components in tiles of 4" in (tmp_path / name).read_text()


def tiny(folder, size=4):
    m = om.Machine("Tiny", ndim=1)
    m.array("a")
    return m.export(folder, size, "cyclic")


def test_its_own_files_are_replaced_only_where_they_differ(tmp_path):
    header = tiny(tmp_path / "new" / "folder") / "Tiny.hpp"
    (header.parent / "notes.txt").write_text("mine")
    os.utime(header, (0, 0))
    tiny(header.parent)
    assert header.stat().st_mtime == 0
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))  # as git may do
    tiny(str(header.parent), size=77)
    assert "77" in header.read_text() and (header.parent / "notes.txt").read_text() == "mine"


def link_elsewhere(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("// mine\n"),
        lambda path: path.write_text(path.read_text() + "// edited\n"),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff\xfe\0"),
        lambda path: path.unlink() or path.mkdir(),
        link_elsewhere,
    ],
    ids=["foreign", "edited", "empty", "binary", "folder", "link"],
)
def test_nothing_is_written_if_a_file_is_in_the_way(change, tmp_path):
    change(tiny(tmp_path) / "Tiny.cpp")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"Tiny\.cpp") as caught:
        tiny(tmp_path, size=77)
    assert isinstance(caught.value, om.OrthotopeError) and contents(tmp_path) == before


@pytest.mark.parametrize("directory", [None, 3, "", b"bytes"])
def test_a_directory_must_be_a_path(directory):
    with pytest.raises(TypeError, match="not a folder's path"):
        tiny(directory)


@pytest.mark.parametrize("name", ["file", "file/below", "nul\0", "long" * 100])
def test_a_directory_that_cannot_be_made(name, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(om.OrthotopeError, match="cannot be written"):
        tiny(tmp_path / name)
    assert contents(tmp_path) == {tmp_path / "file": b"mine"}


def test_another_language_replaces_the_source_that_we_wrote(tmp_path):
    m = om.Machine("Twice", ndim=1)
    for language in ("cpp", "cuda"):
        m.export(tmp_path, 4, "cyclic", language=language)
    assert [path.name for path in tmp_path.glob("Twice.c*")] == ["Twice.cu"]


def failing():
    """Its names would end a string in C++."""
    m = om.Machine("Failing", ndim=1)
    u, x, pivot = m.array("u"), m.array("x"), m.scalar("pivot", initial=4)
    n, small, log = m.scalar("n", "int64"), m.scalar("small", "bool"), m.table('a"\\??/ρ', 6)

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[1] + 1)
        b.store(log, 1.0, at=b.load(n))
        b.store(n, b.load(n) + 1)

    @m.kernel
    def solve(b):
        b.store(x, om.solve_tridiagonal(1, b.load(pivot), 1, 1.0, axis=0, fill=False))
        b.store(small, False)

    m.sequence("both", m.loop("converge", solve, 3, until=small), step)
    return m


@pytest.mark.parametrize("toolchain", ["gcc-openmp-sanitized", "clang", "shim", on_gpu()])
def test_a_failure_is_thrown_with_the_users_line_and_a_view_stays_the_storage(toolchain, tmp_path):
    language, schedule = language_of(toolchain), om.Schedule(steps_per_pass=4)
    failing().export(tmp_path, 40, om.Clamp(), language=language, schedule=schedule)
    view = "om_view_u" if language == "cpp" else "om_device_u"
    attempt = "try {{ {}; }} catch (const Failing::om_Failure& e) {{ std::puts(e.what()); }}".format
    lines = [
        f"Failing m; const auto before = m.{view}().data; m.step(1);",
        f"if (m.{view}().data != before) return 1;",
        attempt("m.step(50)"),
        'std::printf("%g %d\\n", m.u(0), int(m.n())); m.n() = 0;',
        attempt("m.both(9)"),
        attempt("m.pivot() = 0; m.solve()"),
        'm.step(2); std::printf("%g %d\\n", m.u(0), int(m.n()));',
    ]
    printed = build(toolchain, tmp_path, program(["Failing"], lines))().decode().splitlines()
    full, stopped, loop, pivot, resumed = printed
    assert (stopped, resumed) == ("6 6", "8 2")
    assert full.startswith("Failing: test_export.py:") and "index 6 lies outside" in full
    assert repr('a"\\??/ρ') in full and "'converge' has made 3 step(s)" in loop and "pivot" in pivot
