"""The back ends that compile, and the protocol that they meet."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol, TypeVar

from . import knowledge
from .analysis.cpu.plan import CpuPlan, plan_for_cpu
from .analysis.gpu.plan import GpuPlan, plan_for_gpu
from .analysis.hardware import Cpu, Gpu
from .analysis.ir.plan import Plan
from .analysis.schedule import Schedule
from .analysis.semantics.grid import Grid
from .builder.ir.program import Program
from .emit.export.classes import class_files, cpp_class, cuda_class
from .emit.export.interface import Interface
from .errors import BackendError, warn
from .runtime.engines.base import Engine
from .runtime.engines.cpp import CppEngine
from .runtime.engines.cuda import CudaEngine
from .runtime.engines.request import Request
from .runtime.toolchain.compiler import INSTALL_OPENMP, Compiler

AnyTarget = TypeVar("AnyTarget")
AnyPlan = TypeVar("AnyPlan", bound=Plan)


class Backend(Protocol[AnyTarget, AnyPlan]):
    layout_choices: tuple[str, ...]  # what `with_layouts` may choose for it
    is_on_host: bool  # whether its arrays take this computer's own memory

    def target(self, name: str | None, threads: int | None, *, runs_here: bool) -> AnyTarget:
        """The hardware of that name, or this computer's."""

    def plan(
        self, program: Program, grid: Grid, target: AnyTarget, schedule: Schedule, math: str, /
    ) -> AnyPlan: ...

    def load(self, request: Request[AnyPlan]) -> Engine:
        """Emits and compiles the code for its plan, and allocates the state."""

    def export(self, plan: AnyPlan, library: Interface, threads: int | None) -> dict[str, str]:
        """The files of a class, by name."""


class Cpp:
    layout_choices: tuple[str, ...] = ("stride", "components")
    is_on_host = True
    plan = staticmethod(plan_for_cpu)

    def target(self, name: str | None, threads: int | None, *, runs_here: bool) -> Cpu:
        cpu = knowledge.cpu_target(name, threads)
        if runs_here and name:  # whose threads this computer may lack
            cpu = replace(cpu, threads=knowledge.cpu_target(None, threads).threads)
        if runs_here and cpu.threads > 1 and not Compiler.find().has_openmp:
            warn(
                "the C++ compiler has no OpenMP, so kernels will run on one thread.", INSTALL_OPENMP
            )
            return replace(cpu, threads=1)
        return cpu

    def load(self, request: Request[CpuPlan]) -> Engine:
        return CppEngine(request, Compiler.find())

    def export(self, plan: CpuPlan, library: Interface, threads: int | None) -> dict[str, str]:
        return class_files(library, "cpp", cpp_class(plan, library, threads))


class Cuda:
    layout_choices: tuple[str, ...] = ("components",)  # fusing steps gains more than a stride
    is_on_host = False
    plan = staticmethod(plan_for_gpu)

    def target(self, name: str | None, threads: int | None, *, runs_here: bool) -> Gpu:
        try:
            return knowledge.gpu_target(name)
        except BackendError:  # there is no GPU here
            if runs_here:
                raise
            return knowledge.gpu_target("H100")

    def load(self, request: Request[GpuPlan]) -> Engine:
        return CudaEngine(request)

    def export(self, plan: GpuPlan, library: Interface, threads: int | None) -> dict[str, str]:
        return class_files(library, "cu", cuda_class(plan, library))


BACKENDS: dict[str, Backend[Any, Any]] = {"cpp": Cpp(), "cuda": Cuda()}
