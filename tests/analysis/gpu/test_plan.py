"""The GPU's plans follow the graph and the device."""

import re
from dataclasses import replace

import euler
import numpy as np
import pytest
from helpers.machines import leapfrog_machine, one_array, smooth
from helpers.plans import gpu_plan

import orthotope as om
from orthotope.analysis.gpu.streaming import StreamStep
from orthotope.analysis.hardware import Gpu
from orthotope.analysis.ir.counts import arithmetic
from orthotope.emit.gpu.module import emit_cuda


def steps_per_pass(m, shape, gpu=None):
    return max((each.steps for each in gpu_plan(m, shape, gpu=gpu).time_tiles.values()), default=1)


def test_steps_are_fused_only_where_memory_or_launches_are_the_limit():
    large, costly = (512,) * 3, one_array(lambda u: om.exp(om.sin(smooth(u))), 3)
    assert steps_per_pass(one_array(smooth, 3), large) >= 2
    assert steps_per_pass(costly, large, Gpu(float64_cost=64)) == 1
    assert steps_per_pass(one_array(lambda u: u[1, 0] + u[0, 1], 2), (64, 64)) == 4
    assert steps_per_pass(one_array(lambda u: smooth(u) / om.reduce(u, "max"), 3), large) == 1


def test_vectors_and_short_indices_are_used_only_where_they_are_safe():
    m = one_array(lambda u: u + 1, 2, "float32")
    plans = [gpu_plan(m, shape) for shape in [(4096, 4096), (4096, 4095), (2**16, 2**15)]]
    uses_vectors = [any(b.thread_tile.vectors for b in plan.configs.values()) for plan in plans]
    assert uses_vectors == [True, False, True]
    assert [plan.short_indices for plan in plans] == [True, True, False]
    assert not gpu_plan(one_array(lambda u: u[2**33], 1), 100).short_indices


def test_fused_steps_need_no_third_copy_of_an_array():
    plan = gpu_plan(leapfrog_machine("float32"), (8192, 8192))
    assert plan.time_tiles and len(plan.buffers) <= 2 * 3


@pytest.mark.parametrize("shape", [(32, 10**5), (10**6,), (4096, 4096)])
def test_columns_in_progress_take_no_more_than_the_arrays_that_they_replace(shape):
    m = one_array(lambda u: om.solve_tridiagonal(1, 4, 1, u, axis=-1), len(shape))
    assert 0 < gpu_plan(m, shape, boundary="open").column_words <= 3 * np.prod(shape)


def registers_and_spills(compiler, plan, architecture):
    program = compiler.createProgram(emit_cuda(plan).text, "machine.cu", [], [])
    compiler.compileProgram(
        program, ["--std=c++17", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    )
    log = compiler.getProgramLog(program)
    found = re.findall(r"(\d+) bytes spill stores.*?Used (\d+) registers", log, re.DOTALL)
    assert found and "warning" not in log, log
    return [(int(registers), int(spilled)) for spilled, registers in found]


@pytest.mark.parametrize(("machine", "shape"), [
    (lambda: one_array(smooth, 3), (512, 512, 512)),
    (lambda: euler.machine(2), (4096, 4096)),
], ids=["heat", "euler"])  # fmt: skip
def test_the_default_schedule_fits_in_the_registers(nvrtc, machine, shape):
    found = registers_and_spills(nvrtc, gpu_plan(machine(), shape), 90)
    assert max(registers for registers, _ in found) > 64
    assert not any(spilled for _, spilled in found)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_separable_filter_shares_its_partial_sums(steps):
    weights = np.einsum("i,j,k", *[[0.3, 0.5, 0.3]] * 3)
    terms = [(float(w), tuple(n - 1 for n in at)) for at, w in np.ndenumerate(weights)]
    m = one_array(lambda u: sum(w * u[at] for w, at in terms), 3, "float32")
    plan = gpu_plan(m, (512,) * 3, schedule=om.Schedule(steps_per_pass=steps))
    _, kernel = plan.all_kernels[-1]
    tiles = [(stage, plan.configs[stage].thread_tile) for stage in kernel.stages]
    made = sum(
        arithmetic(replace(stage, nests=tuple(step.nests))) / len(step.points)
        for stage, tile in tiles
        for step in [StreamStep(stage, tile, inside=True)]
    )
    assert made / steps < (2 * len(terms) - 1) / 2
