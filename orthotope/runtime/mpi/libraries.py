"""What an MPI library can do, beyond the standard."""

import ctypes
import os

from ...arguments import one_of

_QUERY, _SWITCH = "MPIX_Query_cuda_support", "opal_cuda_support"


def takes_device_memory(library: ctypes.CDLL) -> bool:
    """Open MPI and MPICH can be asked. Cray's MPICH is told, by a variable of its own."""
    if setting := os.environ.get("ORTHOTOPE_CUDA_AWARE_MPI", "").strip():
        return one_of(setting, "value of ORTHOTOPE_CUDA_AWARE_MPI", ("0", "1")) == "1"
    # Open MPI 4 answers for how it was built, even if that is switched off.
    if hasattr(library, _SWITCH) and not ctypes.c_bool.in_dll(library, _SWITCH):
        return False
    is_built = hasattr(library, _QUERY) and bool(library[_QUERY]())
    return is_built or os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
