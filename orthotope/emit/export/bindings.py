"""All that goes around the class: C, Fortran, CMake, a README and a sample driver."""

from __future__ import annotations

from .interface import Interface


def binding_files(library: Interface) -> dict[str, str]:
    return {}
