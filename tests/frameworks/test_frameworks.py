"""JAX and PyTorch start threads and bring their own OpenMP, so their tests get other processes."""

import subprocess
import sys
from pathlib import Path

import pytest


def passes(name, marks):
    path = Path(__file__).with_name(f"with_{name}.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", marks, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_on_the_host(name):
    passes(name, "not gpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["jax", "torch"])
def test_with_the_cuda_back_end(name):
    passes(name, "gpu")


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_a_missing_framework_names_its_extra(name):
    code = f"import sys; sys.modules[{name!r}] = None; import orthotope as om; om.{name}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert f"extra [{name}]" in done.stderr
