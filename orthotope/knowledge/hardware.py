"""From descriptions of hardware to targets, and from this host to a description."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ..analysis.hardware import COPY_SHARE, Cpu, Gpu, Target
from ..runtime.toolchain import host
from .facts import BadKnowledge, Facts
from .triples import HW, OM, PREFIXES, Node, Triple, about

# For each part of this host, the values that files give to its properties, by their bare names.
Corrections: TypeAlias = Mapping[str, Mapping[str, Any]]

_CACHES = {1: HW.hostL1, 2: HW.hostL2, 3: HW.hostL3}
HOST = {  # the class of each part, and what it is a part of
    HW.host: (OM.Computer, None),
    HW.hostCpu: (OM.CPU, HW.host),
    **dict.fromkeys(_CACHES.values(), (OM.Cache, HW.hostCpu)),
    HW.hostMemory: (OM.Memory, HW.host),
    HW.hostGpu: (OM.GPU, HW.host),
    HW.hostGpuCache: (OM.Cache, HW.hostGpu),
    HW.hostGpuMemory: (OM.Memory, HW.hostGpu),
}
_LEVELS = {part: level for level, part in _CACHES.items()} | {HW.hostGpuCache: 2}
_GPU_FIELDS = {
    "name": "name",
    "processors": "multiprocessors",
    "clock": "clock",
    "float64_cost": "float64Cost",
    "threads": "residentThreads",
    "registers": "registers",
    "shared_memory": "sharedMemory",
}


def host_outline() -> Iterator[Triple]:
    """What holds of the parts of any host. Files are checked against this."""
    for part, (kind, _) in HOST.items():
        yield from about(part, kind, level=_LEVELS.get(part))


def corrections(facts: Facts) -> Corrections:
    found: dict[str, dict[str, Any]] = {}
    for part in HOST:
        for verb in facts.said[part]:
            if verb.startswith(PREFIXES["om"]) and verb != OM.level:
                found.setdefault(part, {})[verb.partition("#")[2]] = facts.one(part, verb)
    return found


def describe_host(corrected: Corrections, gpu: Gpu | None) -> Iterator[Triple]:
    probe = host.probe()
    told: dict[Node, dict[str, Any]] = {
        HW.host: {"name": "this host"},
        HW.hostCpu: {
            "name": probe.name,
            "cores": probe.cores or None,
            "threads": host.usable_threads(),
            "vectorBytes": probe.vector_bytes or None,
        },
        HW.hostMemory: {"size": probe.memory or None},
    }
    for level, part in _CACHES.items():
        if cache := probe.caches.get(level):
            told[part] = {"size": cache.size, "sharedBy": cache.shared_by}
        elif "size" in corrected.get(part, ()):
            told[part] = {}
    if gpu:
        told[HW.hostGpu] = {verb: getattr(gpu, field) for field, verb in _GPU_FIELDS.items()}
        told[HW.hostGpuCache] = {"size": gpu.cache}
        has_peak = "bandwidth" in corrected.get(HW.hostGpuMemory, ())
        told[HW.hostGpuMemory] = {} if has_peak else {"copyRate": gpu.bandwidth}
    for part, values in told.items():
        kind, whole = HOST[part]
        yield from about(
            part, kind, level=_LEVELS.get(part), **values | {**corrected.get(part, {})}
        )
        if whole:
            yield whole, OM.hasPart, part


def targets_of(facts: Facts, hardware: Node) -> list[Target]:
    """That of a processor, or those of a computer's processors."""
    if facts.is_a(hardware, OM.CPU):
        return [cpu_of(facts, hardware)]
    if facts.is_a(hardware, OM.GPU):
        return [gpu_of(facts, hardware)]
    cpus = dict.fromkeys(cpu_of(facts, part) for part in _parts(facts, hardware, OM.CPU))
    gpus = dict.fromkeys(gpu_of(facts, part) for part in _parts(facts, hardware, OM.GPU))
    if not cpus and not gpus:
        raise _lacks(facts, hardware, "an om:CPU or an om:GPU")
    return [*cpus, *gpus]


def cpu_of(facts: Facts, cpu: Node) -> Cpu:
    shares = {
        level: max(facts.needed(cache, OM.size) // facts.one(cache, OM.sharedBy, 1), 1)
        for level, cache in _caches(facts, cpu).items()
    }
    if 2 not in shares and cpu != HW.hostCpu:
        raise _lacks(facts, cpu, "an om:Cache of om:level 2")
    threads = facts.one(cpu, OM.threads) or facts.needed(cpu, OM.cores)
    return Cpu.with_caches(
        facts.needed(cpu, OM.name), threads, shares, facts.one(cpu, OM.vectorBytes)
    )


def gpu_of(facts: Facts, gpu: Node) -> Gpu:
    fields = {field: facts.needed(gpu, getattr(OM, verb)) for field, verb in _GPU_FIELDS.items()}
    caches, memories = _caches(facts, gpu), _parts(facts, gpu, OM.Memory)
    if not caches:
        raise _lacks(facts, gpu, "an om:Cache")
    if len(memories) != 1:
        raise _lacks(facts, gpu, "exactly one om:Memory")
    rate = facts.one(memories[0], OM.copyRate)
    return Gpu(
        bandwidth=rate or COPY_SHARE * facts.needed(memories[0], OM.bandwidth),
        cache=facts.needed(caches[max(caches)], OM.size),
        **fields,
    )


def _parts(facts: Facts, whole: Node, kind: Node) -> list[Node]:
    parts = facts.all(whole, OM.hasPart)
    return [part for part in parts if facts.is_a(part, kind)]


def _caches(facts: Facts, processor: Node) -> dict[int, Node]:
    found: dict[int, Node] = {}
    for cache in _parts(facts, processor, OM.Cache):
        if found.setdefault(level := facts.needed(cache, OM.level), cache) != cache:
            cause = f"{facts.label(processor)} has two caches of om:level {level}."
            raise BadKnowledge(cause, "describe one data cache for each level.", processor)
    return found


def _lacks(facts: Facts, whole: Node, part: str) -> BadKnowledge:
    cause = f"{facts.label(whole)} needs {part} as a part."
    return BadKnowledge(cause, "give it one with om:hasPart.", whole)


def names_of(facts: Facts, hardware: Node) -> list[str]:
    return [facts.needed(hardware, OM.name), *facts.all(hardware, OM.shortName)]


def described(facts: Facts) -> list[Node]:
    """The computers and processors that can be named as targets."""
    kinds = (OM.CPU, OM.GPU, OM.Computer)
    return [each for kind in kinds for each in facts.instances(kind) if each not in HOST]
