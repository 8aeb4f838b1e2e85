"""Names, coordinates, faces and complex numbers in files, and arrays that are written once."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
from compliance_checker.suite import CheckSuite
from helpers.files import started

import orthotope as om
from orthotope.testing import randomize

DEPTHS = [0, 1, 3, 7, 15]
AXES = {"z": "m", "x": "m"}


def sea(axes=AXES, domain=(DEPTHS, (0, 600)), boundary=None, **options):
    m = om.Machine("Sea", axes=axes)
    u = m.array("u", faces=1, units="m s-1", attrs={"long_name": "eastward flow"})
    psi = m.array("psi", "complex64", components=("up", "down"))
    floor = m.array("floor", axes=1, units="m")
    time = m.scalar("time", units="seconds since 2000-01-01")
    m.scalar("gain", "complex128", initial=2j)
    m.array("land", "bool")
    m.table("floats", (3, 2))

    @m.kernel
    def step(b):
        b.store(u, b.load(u)[0, 1] + b.load(floor))
        b.store(psi, 1j * b.load(psi))
        b.store(time, b.load(time) + 3600)

    boundary = boundary or om.Mirror("face")
    sim = m.build((4, 6), boundary, domain=domain, **{"backend": "numpy", **options})
    randomize(sim, 0)
    sim["time"] = 0
    return sim


def recorded(sim, path, count=3, **options):
    series = sim.series(path, **options)
    for _ in range(count):
        series.append()
        sim.run("step")
    return series


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", None])
def test_xarray_sees_coordinates_units_and_dates(tmp_path, engine):
    sim = sea()
    sim.run("step")
    sim.save(tmp_path / "state.nc")
    data = xarray.load_dataset(tmp_path / "state.nc", engine=engine) if engine else sim.to_xarray()
    assert data["u"].dims == ("z", "x_face") and data["land"].dims == ("z", "x")
    assert data["z"].values.tolist() == [0.5, 2, 5, 11] and data["z_face"].values.tolist() == DEPTHS
    assert data["x_face"].values.tolist() == [0, 100, 200, 300, 400, 500, 600]
    assert (data["x"].units, data["u"].units, data["u"].long_name) == (
        "m",
        "m s-1",
        "eastward flow",
    )
    assert data["time"] == np.datetime64("2000-01-01T01")
    psi = data["psi_real"] + 1j * data["psi_imag"] if engine else data["psi"]
    np.testing.assert_array_equal(psi, sim["psi"])
    np.testing.assert_array_equal(data["u"], sim["u"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axes", [AXES, {"lat": "degrees_north", "lon": "degrees_east"}], ids=str)
@pytest.mark.parametrize("kind", ["checkpoint", "series"])
def test_a_cf_checker_finds_no_error(tmp_path, axes, kind):
    path, sim = tmp_path / "file.nc", sea(axes, [(0, 40), (0, 60)])
    sim.save(path) if kind == "checkpoint" else recorded(sim, path)
    (suite := CheckSuite()).load_all_available_checkers()
    with netCDF4.Dataset(path) as file:
        results, crashes = suite.run_all(file, ["cf:1.11"])["cf:1.11"]
    assert len(results) > 10 and not crashes
    assert [text for each in results if each.weight > 1 for text in each.msgs] == []


@pytest.mark.parametrize("boundary", [None, "cyclic", "open"])
def test_faces_and_complex_numbers_are_restored(tmp_path, backend, boundary, unoptimised):
    first, second = sea(boundary=boundary), sea(boundary=boundary, backend=backend)
    first.run("step")
    first.save(tmp_path / "first.nc")
    second.restore(tmp_path / "first.nc")
    second.save(tmp_path / "second.nc")
    for name in first:
        np.testing.assert_array_equal(second.read(name, True), first.read(name, True))
    one, other = (xarray.load_dataset(tmp_path / f"{x}.nc") for x in ("first", "second"))
    assert one.equals(other)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"domain": (DEPTHS, (0, 601))}, "another domain, with x"),
        ({"domain": ((0, 15), (0, 600))}, "another domain, with z"),
        ({"axes": ("x", "z")}, r"its axes are \['z', 'x'\]"),
    ],
)
def test_a_file_of_another_place_is_refused(tmp_path, options, cause):
    sea().save(tmp_path / "state.nc")
    recorded(sea(), tmp_path / "run.nc")
    with pytest.raises(om.OrthotopeError, match=cause):
        sea(**options).restore(tmp_path / "state.nc")
    with pytest.raises(om.OrthotopeError, match=cause):
        sea(**options).series(tmp_path / "run.nc", resume=True).append(1e9)


def test_format_1_fits_a_machine_whose_axes_have_since_been_named(tmp_path):
    m = om.Machine(started()._program.owner.name, axes=("y", "x"))
    q = m.array("q", "float32", components=("r", "g"))
    m.kernel(lambda b: b.store(q, b.load(q)[1, 0] + b.load(q)[-2, 0]), name="step")
    path = tmp_path / "series.nc"
    path.write_bytes((Path(__file__).parent / "series_format_1.nc").read_bytes())
    sim = m.build((2, 3), ["open", "cyclic"], domain=(0, 1), backend="numpy")
    sim["q"] = 7
    sim.series(path, "q", resume=True).append(2)
    assert xarray.load_dataset(path)["q"][:, 1, 1, 2].values.tolist() == [5, 6, 7]


def test_what_never_changes_is_written_once(tmp_path):
    recorded(sim := sea(), tmp_path / "run.nc")
    data = xarray.load_dataset(tmp_path / "run.nc")
    assert {x for x in data if "time" not in data[x].dims} == {"floor", "land", "floats"}
    np.testing.assert_array_equal(data["floor"], sim["floor"])
    assert data["time"].dt.hour.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("resumes", [False, True])
def test_an_array_that_changes_after_all_gets_a_value_in_each_snapshot(tmp_path, resumes):
    series = recorded(sim := sea(), path := tmp_path / "run.nc")
    before, old = xarray.load_dataset(path), sim["floor"]
    sim.save(tmp_path / "state.nc")
    if resumes:
        (sim := sea()).restore(tmp_path / "state.nc")
        series = sim.series(path, resume=True)
    for value in (5, 6):
        sim["floor"] = value
        series.append()
        sim.run("step")
    after = xarray.load_dataset(path)
    np.testing.assert_array_equal(after["floor"], [old, old, old, [5] * 6, [6] * 6])
    assert after.isel(time=slice(3)).drop_vars("floor").identical(before.drop_vars("floor"))
    assert sorted(x.name for x in tmp_path.glob("*.nc")) == ["run.nc", "state.nc"]


def test_data_goes_by_the_axes_names():
    sim = sea(boundary="cyclic")
    data = sim.to_xarray()
    sim["u"], sim["land"] = 2 * data["u"].T, data["z"] > 3
    np.testing.assert_array_equal(sim["u"], 2 * data["u"])
    assert sim["land"][:, 0].tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="lies on the faces of axis 'x', and 'floor' in its cells"):
        sim["floor"] = data["u"].isel(z=0)
    with pytest.raises(ValueError, match=r"'z' falls.*\n?.*sortby"):
        sim["u"] = data["u"].isel(z=slice(None, None, -1))
