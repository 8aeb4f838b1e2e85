import shutil

import pytest
from effort import SOAK
from tools import X86

# Lines of one, two and four vectors, as on AVX-512, AVX2 and NEON, as far as this processor goes.
COMPILERS = [f"{cxx} {flag}" for cxx in ("g++", "clang++") for flag in ("", "-mno-avx")[: 1 + X86]]


@pytest.fixture(params=COMPILERS if SOAK else [COMPILERS[0], COMPILERS[-1]])
def compiler(request, monkeypatch):
    if not shutil.which(program := request.param.split()[0]):
        pytest.skip(f"{program} is not installed")
    monkeypatch.setenv("CXX", request.param)
