"""Named axes, domains, walls and complex numbers on the command line."""

import numpy as np
import pytest
import xarray
from helpers.commands import fails, scalars, succeeds

MODEL = """
import orthotope as om

m = om.Machine("Place", axes=("y", "x"))
u, flow, psi = m.array("u"), m.array("flow", faces="x"), m.array("psi", "complex128")
area, below, gain = m.scalar("area"), m.scalar("below"), m.scalar("gain", "complex128")


def lid(b):
    return 3 * b.coordinate("x")


@m.kernel
def step(b):
    b.store(area, om.reduce(b.spacing("y") * b.spacing("x"), "sum"))
    b.store(below, om.reduce(om.at(b.load(u)[-1, 0], 0, axis="y"), "sum") / b.size("y"))
    b.store(flow, b.load(flow) + b.coordinate("x", face=True))
    b.store(psi, b.load(psi) * b.load(gain))
    b.store(u, b.load(u))
"""
RUN = "run model.py --backend numpy --steps 1"
PLAIN = f"{RUN} --shape 2x4 --boundary clamp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    np.save("faces.npy", [0, 1, 3])


@pytest.mark.parametrize(
    ("domain", "area"),
    [
        ("0:3,0:5", 15),
        ("'x = 0:5; Y = −1 : 2'", 15),
        ("y=0:3 --domain x=0:5e0", 15),
        ("'[(0, 3), (0, 5)]'", 15),
        ("y=faces.npy,x=0:5", 15),
        ("0:3", 9),
        ("x=0:5", 10),
    ],
)
def test_spellings_of_a_domain(domain, area):
    assert float(scalars(f"{PLAIN} --domain {domain}")["area"]) == area


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--domain 0,5:1", "neither two walls nor a file"),
        ("--domain z=0:1", "no axis"),
        ("--domain x=0:1,x=0:2", "given twice"),
        ("--domain x=0:1,0:2", "names only some axes"),
        ("--domain x=faces.npy", "3 position(s), for 4 cell(s)"),
        ("--domain 1:0", "not finite and rising"),
        ("--boundary x=clamp", "leaves out the axis 'y'"),
        ("--shape x=4", "leaves out the axis 'y'"),
        ("--set flow=cells.npy", "has the shape (2, 4), but 'flow' has (2, 5)"),
    ],
)
def test_refusals(options, cause):
    np.save("cells.npy", np.zeros((2, 4)))
    fails(f"{PLAIN} {options}", cause)


@pytest.mark.parametrize(
    ("walls", "below"),
    [
        ("'x=cyclic, y=robin(0, 2, 3)'", 4 * 1.5),
        ("'y=dirichlet(lid), x=clamp'", 2 * 3 * 8),
        ("clamp --override 'u=y=fixed(5)'", 20),
    ],
)
def test_walls_by_name(walls, below):
    assert float(scalars(f"{RUN} --shape x=4,y=2 --boundary {walls}")["below"]) == below


def test_complex_numbers_and_faces_go_through_files():
    domain = "--domain y=faces.npy,x=0:8"
    succeeds(f"{PLAIN} {domain} --set psi=1+2i --set gain=2j --checkpoint a.nc --picture psi=a.png")
    domain = "--domain y=a.nc,x=a.nc"
    succeeds(f"{PLAIN} {domain} --set psi=a.nc --set flow=a.nc --set gain=1 --series b.nc")
    data = xarray.load_dataset("b.nc").isel(time=-1, y=0)
    assert data["flow"].values.tolist() == [0, 4, 8, 12, 16] and data["y"] == 0.5
    assert (data["psi_real"] + 1j * data["psi_imag"] == -4 + 2j).all()


def test_a_run_resumes_only_in_its_domain_and_between_its_walls(tmp_path):
    line = f"{RUN} --shape 2x4 --boundary 'dirichlet(lid), clamp' --checkpoint a.nc"
    succeeds(f"{line} --domain 0:1")
    succeeds(f"{line} --domain 0:1.0,0:1 --resume")
    fails(f"{line} --resume", "whose --domain was y=0.0:1.0")
    (tmp_path / "model.py").write_text(MODEL.replace("3 * b.coord", "4 * b.coord"))
    fails(f"{line} --domain 0:1 --resume", "what --boundary Dirichlet(lid)")


def test_a_complex_blow_up_stops_the_run(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("* b.load(gain)", "* 1e200j"))
    succeeds(f"{PLAIN} --set psi=1")
    fails(f"{PLAIN} --set psi=1 --steps 5", "psi")
