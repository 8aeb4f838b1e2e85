"""Orthotope, hypre, PyAMG and SciPy's transform, each on the same problem."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from report import threads

import orthotope as om

from .problem import TOLERANCE, Entry, Problem, Solved

HYPRE = Path("/usr/include/hypre")
JACOBI, RED_BLACK = 1, 2  # PFMG's smoothers. The first comes with Galerkin's coarse matrices.


def orthotope(problem: Problem, folder: Path) -> Iterator[Entry]:
    ndim = len(problem.shape)
    m = om.Machine("Poisson", ndim)
    u, k, f = map(m.array, "ukf")

    def residual(b: om.Builder) -> om.Value:
        v, own, total = b.load(u), b.load(k), b.load(f)
        for axis in range(ndim):
            flux, other = om.shift(v, -1, axis) - v, om.shift(own, -1, axis)
            flux *= 2 * own * other / (own + other) if problem.jumps else 1
            total += flux - om.shift(flux, 1, axis)
        return total

    m.solver("solve", u, residual, rtol=TOLERANCE)
    latest = []

    def solve() -> Solved:
        """A new simulation has no hierarchy yet."""
        latest.clear()
        latest.append(sim := m.build(problem.shape, om.Dirichlet(0), override={k: om.Clamp()}))
        sim["k"], sim["f"] = problem.conductivity(), problem.source()
        start = time.perf_counter()
        sim.run("solve")
        return Solved(time.perf_counter() - start, int(sim["solve_iterations"]))

    solve()
    size = sum(latest[0]._engine.plan.sizes.values()) / latest[0]["u"].nbytes - 2
    yield Entry(f"{size:.1f} arrays besides k and f", solve, lambda: latest[0]["u"])


def has_hypre() -> bool:
    return HYPRE.is_dir() and bool(shutil.which("mpicc.openmpi"))


def hypre(problem: Problem, folder: Path) -> Iterator[Entry]:
    """A rank for each core."""
    program, source = folder / "hypre", Path(__file__).with_name("hypre.c")
    subprocess.run(
        ["mpicc.openmpi", "-O2", f"-I{HYPRE}", source, "-lHYPRE", "-o", program], check=True
    )
    np.array([*problem.stencil(), problem.source()]).tofile(folder / "system")
    launch = ["mpiexec.openmpi", "--oversubscribe", "-n", str(threads())]
    launch += ["--allow-run-as-root"] * (os.geteuid() == 0)

    def entry(smoother: int, skips: int) -> Entry:
        def solve() -> Solved:
            command = [*launch, program, folder, *map(str, (smoother, skips, *problem.shape))]
            seconds, iterations = subprocess.check_output(command, text=True).split()
            return Solved(float(seconds), int(iterations))

        label = ("Jacobi" if smoother == JACOBI else "red-black") + ", skipping levels" * skips
        return Entry(label, solve, lambda: np.fromfile(folder / "solution").reshape(problem.shape))

    yield from itertools.starmap(entry, itertools.product((JACOBI, RED_BLACK), (0, 1)))


def pyamg(problem: Problem, folder: Path) -> Iterator[Entry]:
    """It has no threads."""
    import pyamg
    from scipy import sparse

    (diagonal, *lower), found = problem.stencil(), []
    apart = [stride // diagonal.itemsize for stride in diagonal.strides]
    below = sparse.diags(
        [x.ravel()[n:] for x, n in zip(lower, apart, strict=True)], [-n for n in apart]
    )
    matrix, source = (sparse.diags(diagonal.ravel()) + below + below.T).tocsr(), problem.source()

    def solve() -> Solved:
        start, norms = time.perf_counter(), list[float]()
        levels = pyamg.ruge_stuben_solver(matrix)
        found[:] = [
            levels.solve(source.ravel(), tol=TOLERANCE, maxiter=500, accel="cg", residuals=norms)
        ]
        return Solved(time.perf_counter() - start, len(norms) - 1)

    yield Entry("Ruge–Stüben", solve, lambda: found[0].reshape(problem.shape))


def transform(problem: Problem, folder: Path) -> Iterator[Entry]:
    """Direct, for a constant k. These walls call for the sine form of the cosine transform."""
    from scipy import fft

    source, found = problem.source(), []

    def solve() -> Solved:
        start = time.perf_counter()
        numbers = zip(np.indices(problem.shape, sparse=True), problem.shape, strict=True)
        eigenvalues = sum(4 * np.sin(np.pi * (k + 1) / (2 * n)) ** 2 for k, n in numbers)
        modes = fft.dstn(source, workers=threads())
        modes /= eigenvalues
        found[:] = [fft.idstn(modes, workers=threads(), overwrite_x=True)]
        return Solved(time.perf_counter() - start, 0)

    yield Entry("SciPy", solve, lambda: found[0])
