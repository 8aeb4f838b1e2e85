"""Compiles generated CUDA with NVRTC and its ptxas, which need no GPU, and checks their reports.

The benchmarks, the examples and random programs get their default schedules for three devices.
No kernel may exceed a limit of the hardware, no benchmark may spill, and the planner must have
known the shared memory and, roughly, the registers.
"""

import argparse
import importlib
import math
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np
from soak import draw_batch, merged
from tools import ROOT

sys.path += [str(ROOT / "benchmarks"), str(ROOT / "examples")]

from workloads import WORKLOADS

import orthotope as om
from orthotope import knowledge
from orthotope.analysis.gpu.cost_model import StageModel
from orthotope.analysis.gpu.plan import plan_for_gpu
from orthotope.analysis.lowering.choose_layouts import with_layouts
from orthotope.analysis.solvers.generate import without_solvers
from orthotope.backends import Cuda
from orthotope.emit.gpu.module import emit_cuda
from orthotope.runtime.toolchain import device

DEVICES = {"80": "A100", "90": "H200", "120": "RTX 5090"}
MOST_REGISTERS, BLOCK_REGISTERS, MOST_SHARED, MOST_THREADS = 255, 2**16, 48 * 1024, 1024
FACTOR = 2  # by which the registers of a benchmark may differ from the estimate
BATCH = 10  # random programs in a machine
SIDES = {1: 2**22, 2: 2048, 3: 256, 4: 48, 5: 24, 6: 12}  # large enough to fill a device

# A call that builds each example that has a machine of its own.
EXAMPLES = {
    "acoustic_shot": lambda x: x.start(256, 100),
    "adi_heat": lambda x: x.simulate(2048, 1, 1),
    "allen_cahn": lambda x: x.start(1024),
    "basin": lambda x: x.start(1024),
    "blast_waves": lambda x: x.start(2**16),
    "cavity": lambda x: x.start(1024),
    "dynamical_core": lambda x: x.start((32, 256, 256)),
    "gray_scott": lambda x: x.start(2048),
    "heat_equation": lambda x: x.simulate(2048, 1),
    "hyperdiffusion": lambda x: x.error("wide"),
    "inversion": lambda x: x.start(),
    "ising": lambda x: x.start(2048, 2),
    "kelvin_helmholtz": lambda x: x.start(1024),
    "laplacian": lambda x: x.error(),
    "learned_conductivity": lambda x: x.start(),
    "life": lambda x: x.start(np.ones((3, 3)), (4096, 4096)),
    "manufactured": lambda x: x.residual(2048, 4),
    "orders": lambda x: x.simulate("Robin", 4096, 4, 1),
    "poiseuille": lambda x: x.start((1024, 1024), 0.1, 1e-6),
    "poisson": lambda x: x.start(2048),
    "rayleigh_benard": lambda x: x.start(512, 10**4),
    "sod": lambda x: x.start(1024),
    "staggered_wave": lambda x: x.error(2048),
    "table_maker": lambda x: x.simulate("cyclic"),
    "vertical_advection": lambda x: x.start(x.waves((80, 128, 128))),
    "vortex": lambda x: x.start(1024, 10**5),
    "wave_equation": lambda x: x.simulate(2048, 1),
    "wave_packet": lambda x: x.simulate("explicit", 4096, 1),
}
_REPORT = re.compile(
    r"Function properties for (\w+)\n[^\n]* (\d+) bytes spill stores[^\n]*\n"
    r"[^\n]*Used (\d+) registers(?:[^\n]* (\d+) bytes smem)?"
)


class Kernel(NamedTuple):
    name: str
    threads: int
    registers: int
    shared: int
    spilled: int
    planned_registers: int
    planned_shared: int

    def faults(self, is_benchmark):
        allocated = self.threads * math.ceil(self.registers / 8) * 8
        error = abs(math.log(self.registers / min(self.planned_registers, MOST_REGISTERS)))
        excess = self.shared - self.planned_shared
        found = {
            "has too many threads": self.threads > MOST_THREADS,
            "has too many registers": self.registers > MOST_REGISTERS,
            "has too many registers in a block": allocated > BLOCK_REGISTERS,
            "has too much shared memory": self.shared > MOST_SHARED,
            "has more shared memory than was planned": excess > 0,
            "has less shared memory than was planned": is_benchmark and excess < 0,
            "spills": is_benchmark and self.spilled,
            "has other registers than were planned": is_benchmark and error > math.log(FACTOR),
        }
        return [fault for fault, is_there in found.items() if is_there]


class _Built(BaseException):
    pass


def requested(build):
    """What `build` asks a back end for. Nothing is allocated."""

    def intercept(program, grid, options, check=False):
        raise _Built(program, grid, options)

    try:
        with mock.patch("orthotope.machine.simulate", intercept):
            build()
    except _Built as built:
        return built.args
    raise AssertionError("nothing was built")


class _Talkative:
    """NVRTC, with the report of ptxas."""

    def __init__(self, nvrtc):
        self._nvrtc, self.log = nvrtc, ""

    def __getattr__(self, name):
        return getattr(self._nvrtc, name)

    def compileProgram(self, program, options):
        self._nvrtc.compileProgram(program, [*options, "--ptxas-options=-v"])
        self.log = self._nvrtc.getProgramLog(program)


def kernels(build, architecture):
    """Those on the grid, as ptxas and the planner see them."""
    from cupy.cuda import nvrtc

    (program, grid, options), schedule = requested(build), om.Schedule()
    program, grid = without_solvers(program, grid)
    gpu = knowledge.gpu_target(DEVICES[architecture])
    grid = with_layouts(program, grid, options.layout, schedule, Cuda.layout_choices)
    code = emit_cuda(plan_for_gpu(program, grid, gpu, schedule, options.math))
    device.compile_cubin(compiler := _Talkative(nvrtc), code.text, architecture, options.math)
    reports = {name: [int(n or 0) for n in rest] for name, *rest in _REPORT.findall(compiler.log)}
    for stage, kernel in code.kernels.items():
        if config := kernel.config:
            spilled, registers, shared = reports[kernel.name]
            models = [StageModel(x, config.thread_tile, gpu, False) for x in stage.phases]
            planned = max(x.registers for x in models), max(x.shared_bytes(config) for x in models)
            yield Kernel(kernel.name, config.size, registers, shared, spilled, *planned)


def builder(kind, name):
    if kind in ("benchmark", "walls"):
        work, walls = WORKLOADS[name], om.Dirichlet(0) if kind == "walls" else "cyclic"
        return lambda: work.machine().build(work.gpu_shape, walls)
    if kind == "example":
        return lambda: EXAMPLES[name](importlib.import_module(name))
    whole = merged(draw_batch(name, BATCH))
    ndim, mode = len(whole.shape), ("fused", "strict", "fast")[name % 3]

    def build():
        try:
            return replace(whole, shape=(SIDES[ndim],) * ndim).build(math=mode)
        except OverflowError:  # an index meets an int16
            return replace(whole, shape=(min(SIDES[ndim], 2**14),) * ndim).build(math=mode)

    return build


def check(job):
    kind, name, architecture = job
    try:
        found = list(kernels(builder(kind, name), architecture))
    except om.OrthotopeError as error:
        return [], [f"{job}: {error}"]
    return found, [f"{job}: {x} {y}" for x in found for y in x.faults(kind == "benchmark")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=300, help="random programs")
    parser.add_argument("--seed", type=int, default=0, help="that of their first batch")
    options = parser.parse_args()
    cases = [("benchmark", name) for name in WORKLOADS]
    cases += [("walls", name) for name in ("heat3d", "wave3d", "hdiff")]
    cases += [("example", name) for name in EXAMPLES]
    cases += [("random", options.seed + k) for k in range(math.ceil(options.count / BATCH))]
    everything, failed = [], False
    with ProcessPoolExecutor(min(os.cpu_count(), 8)) as pool:
        for found, faults in pool.map(check, [(*x, each) for x in cases for each in DEVICES]):
            everything, failed = everything + found, failed or bool(faults)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    ratios = sorted(x.registers / min(x.planned_registers, MOST_REGISTERS) for x in everything)
    print(
        f"{len(everything)} kernels for sm_{', sm_'.join(DEVICES)}. "
        f"{sum(x.spilled > 0 for x in everything)} spill, and "
        f"{sum(x.shared == x.planned_shared for x in everything)} have the very shared memory "
        f"that was planned. Registers over the estimate: median {median(ratios):.2f}, and "
        f"{ratios[len(ratios) // 20]:.2f} to {ratios[-len(ratios) // 20]:.2f} for nine in ten."
    )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
