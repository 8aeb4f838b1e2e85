"""Runs random programs through a compiled back end, and compares each with the reference.

A compilation costs far more than a run, so the programs of a batch share machines, each program
with its own statics and rules, and a machine runs on several grids. A batch is fixed by its seed.
"""

import argparse
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from tools import COMPILERS, has_openmp

import orthotope as om
from orthotope.testing import settings, syntax
from orthotope.testing.choices import Seeded
from orthotope.testing.comparison import differences, snapshot
from orthotope.testing.generator import Frame, draw_program

# Batches take their axes from this list in turn, so that even a few cover every kind of grid.
GRIDS = [
    *("ff", "c", "fcf", "oo", "f", "cc", "cof", "fc", "o", "fff", "of", "ccc", "cf", "fofc"),
    *("f", "co", "ooo", "ff", "cfofc", "fo", "ffc", "cc", "fcocff", "oc", "ocf"),
]
KINDS = {"c": "cyclic", "o": "open", "f": "filled"}
RUNS = 3  # grids for each program
MAX_CELLS = {1: 150, 2: 6000, 3: 12000, 4: 2000, 5: 600, 6: 300}


def draw_batch(seed, size, without=()):
    """`size` programs that can share a machine."""
    choose = Seeded(seed)
    kinds = tuple(KINDS[letter] for letter in GRIDS[seed % len(GRIDS)])
    if seed // len(GRIDS) % 2:
        kinds = settings.draw_kinds(choose, len(kinds), settings.AXIS_KINDS)
    sides = [1, 1, 2, 3, 5] if len(kinds) < 4 else [1, 1, 2]
    frame = Frame(tuple(choose.pick(sides) for _ in kinds), kinds, without=frozenset(without))
    frame = frame.with_some_domain(choose)
    return [draw_program(Seeded(f"{seed} {k}"), frame, f"_{k}") for k in range(size)]


def merged(programs):
    """One program with the kernels of all. The first one's boundary is the machine's."""
    override = {}
    for program in programs:
        for each in program.variables if program is not programs[0] else ():
            if each.axes and settings.suits(program.boundary, np.dtype(each.dtype), each.axes):
                override[syntax.Part(each)] = program.boundary
        override |= dict(program.override)
    fields = ("variables", "kernels", "sequences", "counters", "bound", "layouts")
    joined = {name: tuple(x for each in programs for x in getattr(each, name)) for name in fields}
    return replace(programs[0], override=tuple(override.items()), **joined)


def runs(seed, whole):
    """The same machine on a tiny grid and on larger ones."""
    choose, ndim = Seeded(f"{seed} runs"), len(whole.shape)
    for run in range(RUNS):
        shapes = [settings.draw_shape(choose, ndim, MAX_CELLS[ndim]) for _ in range(run * run)]
        shape = max(shapes, key=np.prod, default=whole.shape)
        schedule = settings.draw_schedule(choose, ndim)
        yield replace(
            whole,
            shape=tuple(map(max, shape, whole.shape)),
            schedule=replace(
                whole.schedule, tile=schedule.tile, steps_per_pass=schedule.steps_per_pass
            ),
            threads=choose.integer(1, 3),
            seed=choose.integer(0, 999),
            extreme=True,
        )


def has_regions(program):
    return any(store.region for kernel in program.kernels for store in kernel.stores)


def cases(seed, size):
    """For each run of a batch, a whole machine and the call of each program in it.

    With stores to regions, the shape decides the layouts and which stores are done in place, so
    each grid may need a compilation. Those programs are kept apart, and the rest need only one.
    """
    for _, group in itertools.groupby(sorted(draw_batch(seed, size), key=has_regions), has_regions):
        programs = list(group)
        for whole in runs(seed, merged(programs)):
            yield whole, [replace(whole, kernel=each.kernel, steps=each.steps) for each in programs]


def check_batch(seed, size, backend, before_each=lambda run, k: None):
    """Raises, with a short script, if any program of a batch differs from the reference."""
    for run, (whole, calls) in enumerate(cases(seed, size)):
        reference = whole.build(backend="numpy")
        try:
            sim = whole.build(backend=backend)
        except Exception:
            blame(calls, backend)
            raise
        for k, call in enumerate(calls):
            before_each(run, k)
            for each in (reference, sim):
                each.run(call.kernel, call.steps)
        if lines := differences(sim, snapshot(sim), snapshot(reference), whole._rtol()):
            guilty = {line.split()[0].split("[")[0].rpartition("_")[2] for line in lines}
            suspects = [call for call in calls if call.kernel.rpartition("_")[2] in guilty]
            blame(suspects, backend, context=True)
            raise AssertionError(f"batch {seed} differs, but no program of it alone: {lines}")


def blame(suspects, backend, context=False):
    """Raises the failure of the first suspect that fails alone, or else among the others."""
    for program in [*map(alone, suspects), *suspects[:context]]:
        if fails(program, backend):
            shrunk(program, backend).check(backend)


def fails(program, backend):
    try:
        program.build(backend="numpy")
    except om.OrthotopeError:
        return False  # shrinking broke it
    try:
        program.check(backend)
    except Exception:
        return True
    return False


def alone(program):
    """Without the kernels that it does not call."""
    called = {program.kernel}
    for sequence in reversed(program.sequences):
        called.update(sequence.calls if sequence.name in called else ())
    kernels = tuple(each for each in program.kernels if each.name in called)
    sequences = tuple(each for each in program.sequences if each.name in called)
    return tidied(replace(program, kernels=kernels, sequences=sequences))


def tidied(program):
    """Without the statics that no kernel, loop or rule mentions."""

    def words(sources):
        return set(re.findall(r"\w+", " ".join(sources)))

    used = words(each.source() for each in (*program.kernels, *program.sequences))
    override = tuple(entry for entry in program.override if entry[0].variable.name in used)
    first = next(each for each in program.variables if each.name in used)
    boundary = dict(override).get(syntax.Part(first), program.boundary)
    if len(first.axes) < len(program.shape):
        boundary = program.boundary
    override = tuple(entry for entry in override if entry != (syntax.Part(first), boundary))
    used |= words(map(syntax.spell_boundary, [boundary, *dict(override).values()]))
    variables = tuple(each for each in program.variables if each.name in used)
    kept = {
        field: tuple(entry for entry in getattr(program, field) if entry[0] in variables)
        for field in ("counters", "bound", "layouts")
    }
    return replace(program, variables=variables, boundary=boundary, override=override, **kept)


def shrunk(program, backend, seconds=45):
    """The simplest version of a failing program that can be found in the time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        timely = itertools.takewhile(lambda _: time.monotonic() < deadline, simpler(program))
        found = next((each for each in timely if fails(each, backend)), None)
        if found is None:
            break
        program = found
    return program


def simpler(program):
    """Versions that each take one step towards nothing. The first few need no compilation."""
    schedule, changes = program.schedule, []
    changes += [{"steps": steps} for steps in range(1, program.steps)]
    changes += [{"threads": 1}, {"extreme": False}, {"bound": ()}, {"layouts": ()}]
    changes += [
        {"schedule": replace(schedule, **{f: None})} for f in ("tile", "steps_per_pass", "order")
    ]
    for axis, n in enumerate(program.shape):
        sizes = dict.fromkeys([1, max(n // 2, 1)])
        changes += [
            {"shape": (*program.shape[:axis], k, *program.shape[axis + 1 :])} for k in sizes
        ]
    yield from (each for change in changes if (each := replace(program, **change)) != program)
    if len(program.kernels) > 1 or program.sequences:
        yield from (alone(replace(program, kernel=each.name)) for each in program.kernels)
    for k, kernel in enumerate(program.kernels):
        for stores in simpler_stores(kernel.stores):
            kernels = (
                *program.kernels[:k],
                replace(kernel, stores=stores),
                *program.kernels[k + 1 :],
            )
            yield tidied(replace(program, kernels=kernels))
    if (
        plain := om.Schedule(tile=schedule.tile, steps_per_pass=schedule.steps_per_pass)
    ) != schedule:
        yield replace(program, schedule=plain)


def simpler_stores(stores):
    if len(stores) > 1:
        yield from (stores[:k] + stores[k + 1 :] for k in range(len(stores)))
    for k, store in enumerate(stores):
        versions = [replace(store, region=None)] if store.region else []
        parts = syntax.walk([store.value])[:-1] if store.variable.exact else []
        parts = [each for each in parts if each.operands and is_exact(each)]
        for part in sorted(parts, key=lambda each: len(syntax.walk([each]))):
            value = syntax.Cast((part,), store.variable.dtype or "float64")
            if len(syntax.walk([value])) < len(syntax.walk([store.value])):
                versions.append(replace(store, value=value))
        yield from ((*stores[:k], version, *stores[k + 1 :]) for version in versions)


def is_exact(expression):
    """False for a minimum or a maximum, whose zero is settled only by what follows it."""
    name = getattr(expression, "function", None) or getattr(expression, "op", "")
    return "min" not in name and "max" not in name


def sanitized(compiler):
    """The variables for AddressSanitizer and UBSan, whose runtime Python must load first."""
    ask = [*shlex.split(compiler), "-print-file-name=libasan.so"]
    library = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    if not os.path.isfile(library):
        sys.exit(f"{compiler} has no libasan.so. Install it, or pass --sanitize 0.")
    flags = "-O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    return {
        "CXX": f"{compiler} {flags}",
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def supervise(seed, size, backend, variables):
    """Runs a batch in a process of its own, which may crash. Returns a report if it fails."""
    command = [sys.executable, __file__, "--worker", f"--seed={seed}", f"--count={size}"]
    with tempfile.TemporaryDirectory() as cache:  # no one will need these libraries again
        try:
            done = subprocess.run(
                [*command, f"--backend={backend}"],
                env=os.environ | variables | {"ORTHOTOPE_CACHE": cache},
                capture_output=True,
                text=True,
                timeout=1800,
            )
        except subprocess.TimeoutExpired:
            return f"Batch {seed} did not end."
    if done.returncode == 0:
        return None
    report = f"Batch {seed} failed with CXX={variables.get('CXX', '')!r}:\n{done.stderr[-6000:]}"
    if "reproduces it" not in done.stderr and done.stdout:
        run, k = map(int, done.stdout.split()[-2:])
        program = alone(list(cases(seed, size))[run][1][k])
        report += f"\nThe last program to start was:\n\n{program.script(backend)}"
    return report


def toolchains(backend, sanitize):
    """Each one's name, with its share of the batches and its variables."""
    if backend == "cuda":
        return {"CUDA": (100, {})}
    compilers = [os.environ["CXX"]] if os.environ.get("CXX") else [*filter(has_openmp, COMPILERS)]
    if not compilers:
        sys.exit("Install g++ or clang++ with OpenMP, or set CXX.")
    found = {each: ((100 - sanitize) // len(compilers), {"CXX": each}) for each in compilers}
    if sanitize:
        found[f"{compilers[0]} under sanitizers"] = sanitize, sanitized(compilers[0])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=20_000, help="programs to run")
    parser.add_argument("--seed", type=int, default=1000, help="that of the first batch")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="batches at a time")
    parser.add_argument("--batch", type=int, default=40, help="programs in one batch")
    parser.add_argument("--sanitize", type=int, default=10, help="percentage under sanitizers")
    parser.add_argument("--backend", default="cpp", choices=["cpp", "cuda"])
    parser.add_argument("--worker", action="store_true", help="run one batch, in this process")
    options = parser.parse_args()
    if options.worker:
        check_batch(options.seed, options.count, options.backend, partial(print, flush=True))
        return 0

    known = toolchains(options.backend, options.sanitize)
    shares = {name: share for name, (share, _) in known.items() if share}

    def work(seed, size):
        name = Seeded(f"{seed} toolchain").weighted(shares)
        return name, size, supervise(seed, size, options.backend, known[name][1])

    sizes = [min(options.batch, left) for left in range(options.count, 0, -options.batch)]
    start, programs, failures = time.monotonic(), Counter(), Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for name, size, report in pool.map(work, itertools.count(options.seed), sizes):
            programs[name] += size
            if report:
                failures[name] += 1
                print(report)
            counts = f"{programs.total()} programs, {failures.total()} failed batches"
            print(f"{counts}, {time.monotonic() - start:.0f} s", flush=True)
    print(f"In all, {programs.total()} programs in {len(sizes)} batches, each on {RUNS} grids:")
    for name in shares:
        print(f"  {name}: {programs[name]} programs, {failures[name]} failed batches")
    return int(failures.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
