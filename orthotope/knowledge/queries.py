"""What builds and the tuner ask and tell. Only a file that is new to the cache needs rdflib."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from ..analysis.hardware import Cpu, Gpu
from ..errors import BackendError, UnknownNameError, WrongTypeError, WrongValueError, warn
from ..runtime.toolchain import device, host
from . import folder
from .checks import Fault
from .facts import Facts
from .hardware import Corrections, cpu_of, describe_host, gpu_of
from .index import Digest, digest_of
from .triples import HW, Module
from .tunings import Tuning, describe_tunings

_Kind = TypeVar("_Kind", Cpu, Gpu)


def cpu_target(name: str | None, threads: int | None) -> Cpu:
    """That of a named CPU or computer, or of this host."""
    if name is not None:
        cpu = _named(name, Cpu)
        return replace(cpu, threads=threads or cpu.threads)
    if not (corrections := _sound().corrections):
        return host.this_cpu(threads)
    cpu = cpu_of(_host(corrections, None), HW.hostCpu)
    return replace(cpu, threads=host.capped(threads or host.requested_threads() or cpu.threads))


def gpu_target(name: str | None) -> Gpu:
    """That of a named GPU or computer, or of the present device."""
    if name is not None:
        return _named(name, Gpu)
    gpu, corrections = device.this_gpu(), _sound().corrections
    return gpu_of(_host(corrections, gpu), HW.hostGpu) if corrections else gpu


def remember(results: Sequence[Tuning]) -> None:
    if results:
        folder.save(describe_tunings(results))


def remembered(machine: str) -> list[Tuning]:
    """Oldest first."""
    return [tuning for tuning in _sound().tunings if tuning.machine == machine]


def may_alias(machine: str) -> frozenset[frozenset[str]]:
    """The pairs of statics that some file says may share memory."""
    return frozenset(frozenset(pair) for owner, *pair in _sound().aliases if owner == machine)


def check() -> None:
    """Raises if any file is bad."""
    if files := folder.files():
        _checked(files)


def _checked(files: tuple[folder.File, ...]) -> Digest:
    digest = digest_of(files)
    if digest.faults:
        raise digest.faults[0].error()
    return digest


def _sound() -> Digest:
    """Without the bad files, so that one typo does not stop every build."""
    if not (files := folder.files()):
        return Digest()
    try:
        digest = digest_of(files)
    except BackendError as error:
        digest = Digest([Fault.of(folder.location(), error.cause, error.fix)])
    for fault in digest.faults:
        _warn_once(fault)
    return digest


@cache
def _warn_once(fault: Fault) -> None:
    warn(f"{fault.cause} What it holds is ignored.", fault.fix)


def _host(corrections: Corrections, gpu: Gpu | None) -> Facts:
    return Facts([Module("this host", list(describe_host(corrections, gpu)))])


def _named(name: str, kind: type[_Kind]) -> _Kind:
    if not isinstance(name, str):
        raise WrongTypeError(f"the target {name!r} is not a name.", 'give one such as "H100".')
    known, what = _checked(folder.files()).targets, kind.__name__.upper()
    fitting = {key: [t for t in targets if isinstance(t, kind)] for key, targets in known.items()}
    choices = [key for key, targets in fitting.items() if targets]
    match [targets for key, targets in fitting.items() if key.casefold() == name.casefold()]:
        case [[target]]:
            return target
        case [[]]:
            cause = f"the target {name!r} is not a {what}, and has none."
        case [several]:
            cause = f"the target {name!r} has several kinds of {what}."
            choices = [target.name for target in several]
        case _:
            raise UnknownNameError.among(f"{what} called", name, choices)
    raise WrongValueError(cause, f"use one of {', '.join(map(repr, choices))}.")
