"""`orthotope explain --after`."""

import sys
from pathlib import Path

import pytest
from helpers.commands import fails, succeeds

MODEL = """import orthotope as om
m = om.Machine("Drift", ndim=1)
u = m.array("u")
@m.kernel
def step(b):
    root = om.sqrt(b.load(u))
    b.store(u, root[1])
"""
EXPLAIN = "explain model.py --shape 8 --boundary 'fixed(2)'"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, unoptimised):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)


def test_a_kernel_is_printed_as_a_pass_leaves_it():
    assert succeeds(f"{EXPLAIN} --after lower").stdout.strip().splitlines() == [
        "kernel 'step':",
        "%0: float64 = read u (Fixed(2))  # model.py:6",
        "%1: float64 = sqrt %0  # root model.py:6",
        "arrays on [:]: u' <- %1[1]  # model.py:7",
    ]
    assert "\nu' lies in spare0\n" in succeeds(f"{EXPLAIN} --after assign_storage").stdout


def test_an_unknown_pass_or_the_numpy_back_end_is_explained():
    fails(f"{EXPLAIN} --after form_stage", "did you mean 'form_stages'")
    fails(f"{EXPLAIN} --after lower --backend numpy", "runs no passes")
