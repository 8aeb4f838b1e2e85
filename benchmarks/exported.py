"""Times the exported C++ class against backend="cpp". They take turns, and both are checked."""

import argparse
import ctypes
import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from timeit import Timer

import numpy as np
from contender import STEPS
from workloads import WORKLOADS
from workloads.base import Fields, Workload, check, shape_of, tiled

from orthotope.runtime.toolchain.compiler import _COMMON, _MATH, Compiler

NAMES = ("heat3d", "wave3d", "hdiff", "euler2d")


def exported(work: Workload, fields: Fields) -> tuple[Callable[[], object], Callable[[], Fields]]:
    """Builds the class with the back end's flags. Returns how to advance it, and how to read it."""
    m, compiler = work.machine(), Compiler.find()
    statics = [work.vector] if work.vector else list(fields)
    glue = [f'#include "{m.name}.hpp"', f"static {m.name} m;"]
    glue += [f'extern "C" void advance() {{ m.step({STEPS}); }}']
    glue += [f'extern "C" void* data_{name}() {{ return m.{name}().data(); }}' for name in statics]
    with tempfile.TemporaryDirectory() as directory:
        folder = m.export(directory, shape_of(fields), "cyclic")
        Path(folder, "glue.cpp").write_text("\n".join(glue))
        flags = [*_COMMON, *compiler.accepted_flags(), *_MATH["fused"], *compiler.user_flags]
        command = [*compiler.program, *flags, "glue.cpp", f"{m.name}.cpp", "-o", "class.so"]
        subprocess.run(command, cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / "class.so"))

    def read() -> Fields:
        """Views of the class's vectors, which a step may move."""
        views = {}
        for number, (name, like) in enumerate(fields.items()):
            data = library[f"data_{work.vector or name}"]
            data.restype = ctypes.c_void_p
            address = data() + (number * like.nbytes if work.vector else 0)
            memory = (ctypes.c_char * like.nbytes).from_address(address)
            views[name] = np.frombuffer(memory, like.dtype).reshape(like.shape)
        return views

    for name, view in read().items():
        view[...] = fields[name]
    return library.advance, read


def built(
    work: Workload, fields: Fields, dense: bool
) -> tuple[Callable[[], object], Callable[[], Fields]]:
    """The back end pads its own arrays. Bound ones are dense, like those of the class."""
    sim = work.simulation(fields, backend="cpp")
    for name in sim if dense else ():
        sim.bind(name, np.array(sim[name]))
    return lambda: sim.run("step", STEPS), lambda: work.read(sim, list(fields))


def compare(work: Workload, small: bool, rounds: int) -> list[float]:
    """Millions of cells a second: for the back end, padded and dense, and for the class."""
    seed, shape = work.fields(work.small), work.small if small else work.shape
    fields, expected = tiled(seed, shape), tiled(work.reference(seed, STEPS), shape)
    all_ = built(work, fields, False), built(work, fields, True), exported(work, fields)
    for advance, read in all_:
        advance()
        check(read(), expected)
    times = [[Timer(advance).timeit(1) for advance, _ in all_] for _ in range(rounds)]
    return [STEPS * math.prod(shape) / median(t) / 1e6 for t in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NAMES, help=f"by default {NAMES}")
    parser.add_argument("--small", action="store_true", help="use small grids, as a check")
    parser.add_argument("--rounds", type=int, default=9, help="turns that each one takes")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}")
    print("| Workload | Back end, Mcell/s | On dense arrays | Exported | Over dense |")
    print("|---|--:|--:|--:|--:|")
    for name in options.workloads:
        padded, dense, alone = compare(WORKLOADS[name], options.small, options.rounds)
        rates = " | ".join(f"{rate:.0f}" for rate in (padded, dense, alone))
        print(f"| {name} | {rates} | {alone / dense:.2f} |", flush=True)


if __name__ == "__main__":
    main()
