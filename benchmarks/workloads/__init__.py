"""The workloads, by name."""

from . import elastic3d, euler, generated, hdiff, heat3d, lbm3d, life, reaction2d, wave3d
from .base import Workload

WORKLOADS: dict[str, Workload] = {
    "heat3d": heat3d.WORKLOAD,
    "wave3d": wave3d.WORKLOAD,
    "hdiff": hdiff.WORKLOAD,
    "euler2d": euler.WORKLOAD_2D,
    "euler3d": euler.WORKLOAD_3D,
    "lbm3d": lbm3d.WORKLOAD,
    "elastic3d": elastic3d.WORKLOAD,
    "life": life.WORKLOAD,
    "reaction2d": reaction2d.WORKLOAD,
}


def named(name: str) -> Workload:
    """One of those, or a generated one."""
    if found := WORKLOADS.get(name) or generated.workload(name):
        return found
    raise KeyError(name)
