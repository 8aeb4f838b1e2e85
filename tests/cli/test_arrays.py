"""The files that `--set` reads: NetCDF's decoding and names, missing cells, and Golly's RLE."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import orthotope as om
from orthotope.cli import read_rle
from orthotope.cli.app import app

MODEL = """
import orthotope as om

m = om.Machine("Model", ndim=2)
u, q = m.array("u"), m.array("q", components=("rho", "e"))
m.array("single", "float32"), m.array("n", "int64"), m.array("short", "uint16")
m.array("cells", "bool"), m.scalar("rate", "float32")
m.kernel(lambda b: b.store(u, b.load(u)[1, 0]), name="step")
"""
SQUARE = np.array([[1.0, 2], [3, 4]])
GLIDER = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)


def run(value, checkpoint, shape="2x2", boundary="cyclic"):
    line = f"run model.py --backend numpy --shape {shape} --boundary {boundary} --steps 0"
    arguments = [*line.split(), "--checkpoint", checkpoint, "--set", value]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def given(tmp_path):
    """What a static holds after `--set`, with its margins."""

    def read(value, **options):
        result = run(value, "out.nc", **options)
        assert result.exit_code == 0, result.output
        with netCDF4.Dataset("out.nc") as file:
            file.set_auto_maskandscale(False)
            data = file[value.partition("=")[0].partition(".")[0]][...]
        (tmp_path / "out.nc").rename("last.nc")
        return data

    return read


def refused(value, *words, **options):
    result = run(value, "never.nc", **options)
    assert result.exit_code == 1, result.output
    for each in words:
        assert each in " ".join(result.stderr.split())


def write(dtype, row, form="NETCDF4", fill=None, **attributes):
    """A row of raw numbers, twice. With None, a cell is never written."""
    with netCDF4.Dataset("in.nc", "w", format=form) as file:
        axes = [file.createDimension(name, 2) for name in "yx"]
        variable = file.createVariable("data", dtype, axes, fill_value=fill)
        for k, number in enumerate(row):
            if number is not None:
                variable[:, k] = np.array([number] * 2, dtype)
        variable.setncatts(attributes)


@pytest.mark.parametrize(
    ("name", "dtype", "row", "options", "expected"),
    [
        ("u", "i1", [-56, 1], {"_Unsigned": "true", "form": "NETCDF3_CLASSIC"}, [200, 1]),
        ("u", "i1", [-56, 1], {"_Unsigned": "true", "scale_factor": 0.5}, [100, 0.5]),
        ("n", "i8", [2**53 + 1, 1], {"fill": -1}, [2**53 + 1, 1]),
        ("u", "f8", [0.25, 1.5], {"scale_factor": np.int32(1)}, [0.25, 1.5]),
        ("u", "i2", [1, 2], {"scale_factor": 0.25, "add_offset": 10.0}, [10.25, 10.5]),
        ("u", "f4", [np.nan, 1], {}, [np.nan, 1]),
        ("n", "f4", [-3, 1], {}, [-3, 1]),
    ],
)
def test_netcdf_is_decoded(given, name, dtype, row, options, expected):
    write(dtype, row, **options)
    assert_array_equal(given(f"{name}=in.nc"), [expected] * 2)


@pytest.mark.parametrize(
    ("dtype", "row", "options", "present"),
    [
        ("i2", [4, None], {"scale_factor": 0.25}, 1),
        ("i4", [1, None], {}, 1),
        ("f4", [1, None], {"scale_factor": np.float32(1000)}, 1000),
        ("f4", [1, 50], {"valid_range": np.float32([0, 10])}, 1),
        ("f8", [1, -1], {"valid_min": 0.0}, 1),
        ("f4", [1, -999], {"missing_value": np.int16(-999)}, 1),
        ("f8", [1, np.nan], {"fill": np.nan}, 1),
        ("i2", [1, -99], {"fill": -99}, 1),
    ],
)
def test_missing_cells_are_refused_until_they_get_a_value(given, dtype, row, options, present):
    write(dtype, row, **options)
    refused("u=in.nc", "2 missing", "in.nc,missing=0")
    assert_array_equal(given("u=in.nc,missing=0.1"), [[present, 0.1]] * 2)
    assert_array_equal(given("q.e=in.nc:data, missing = NaN")[1], [[present, np.nan]] * 2)


def test_the_value_for_missing_cells_has_the_statics_type(given):
    write("i8", [2**53 + 1, -1], fill=-1)
    assert given("n=in.nc,missing=-5").tolist() == [[2**53 + 1, -5]] * 2
    refused("n=in.nc,missing=nan", "whole number")
    refused("u=in.nc,missing=land", "'land'")
    write("f8", [1, 1e300], fill=1e300)  # what is under the mask need not fit
    assert given("single=in.nc,missing=2").tolist() == [[1, 2]] * 2
    assert given("cells=in.nc,missing=false").tolist() == [[1, 0]] * 2
    refused("single=in.nc,missing=1e39", "do not fit")


def test_a_scalar_can_be_missing(given):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createVariable("rate", "i2")
    refused("rate=in.nc", "1 missing")
    assert given("rate=in.nc,missing=0.5") == 0.5


def test_nan_counts_as_missing_once_there_is_a_value_for_it(given):
    np.save("land.npy", [[1, np.nan], [3, 4]])
    np.save("one.npy", np.nan)
    assert given("n=land.npy,missing=7").tolist() == [[1, 7], [3, 4]]
    assert given("rate=one.npy,missing=7") == 7


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"missing_value": np.float64(-999.9)}, "missing_value not used"),
        ({"missing_value": "none"}, "missing_value not used"),
        ({"valid_range": np.float64([0.1, 10])}, "valid_range not used"),
        ({"scale_factor": "half"}, "invalid scale_factor"),
        ({"scale_factor": np.float32(1e38)}, "overflow"),
        ({"scale_factor": np.int16(1), "add_offset": np.int16(0)}, "fractions"),
    ],
)
def test_an_attribute_that_cannot_be_applied_is_refused(attributes, words):
    write("f4", [0.25, -999.9], **attributes)
    refused("u=in.nc", words)
    refused("u=in.nc,missing=0", words)


def test_numbers_that_do_not_fit_are_refused():
    np.save("large.npy", np.full((2, 2), 1e39))
    np.save("edge.npy", np.full((2, 2), 2.0**63))
    np.save("negative.npy", np.full((2, 2), -1))
    refused("single=large.npy", "do not fit in the float32")
    refused("rate=1e39", "do not fit in the float32")
    refused("u=1e400", "cannot be set")
    refused("n=edge.npy", "float64 values")
    refused("short=negative.npy", "-1 do not fit")
    refused("cells=negative.npy", "int64 values")


def test_our_own_integers_are_never_missing(given):
    given("short=65535")
    assert (given("short=last.nc") == 65535).all()


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_is_matched_by_name(given, form):
    data = {
        "u": (("time", "axis1", "axis0"), [SQUARE.T]),
        "profile": ("axis0", [5, 6]),
        "row": ("x", [5, 6]),
        "q": (("axis0", "axis1", "field"), np.stack([10 * SQUARE, SQUARE], axis=-1)),
        "p": (("p_component", "y", "x"), [10 * SQUARE, SQUARE], {"components": '["e", "rho"]'}),
    }
    xarray.Dataset(data, {"field": ["e", "rho"]}).to_netcdf("in.nc", format=form)
    assert_array_equal(given("u=in.nc"), SQUARE)
    assert_array_equal(given("q.e=in.nc:u"), [0 * SQUARE, SQUARE])
    assert_array_equal(given("q=in.nc"), [SQUARE, 10 * SQUARE])
    assert_array_equal(given("q=in.nc:p"), [SQUARE, 10 * SQUARE])
    assert given("u=in.nc:profile").tolist() == [[5, 5], [6, 6]]
    refused("u=in.nc:row", "has the shape (2,)")


def test_names_and_margins_go_together(given):
    wide = np.arange(6.0).reshape(3, 2)
    xarray.Dataset({"u": (("axis1", "axis0"), wide.T)}).to_netcdf("in.nc")
    assert_array_equal(given("u=in.nc", boundary="open"), wide)


def test_coordinates_do_not_count_as_the_only_variable(given):
    coordinates = {"x": [0.5, 1.5], "latitude": (("y", "x"), -SQUARE), "depth": 5}
    xarray.Dataset({"salt": (("y", "x"), SQUARE)}, coordinates).to_netcdf("in.nc")
    assert_array_equal(given("u=in.nc"), SQUARE)


@pytest.fixture
def pattern(tmp_path):
    def read(text):
        (tmp_path / "in.rle").write_text(text)
        return read_rle("in.rle").tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "x = 0, y = 0\nbo$2bo$3o!",
        "x = 2, y = 1\nbo$2bo$3o!",
        "x = 1000000, y = 1000000\nbo$2bo$3o!",
        "x = 3, y = 3\n.A$2.A$3A!",
        ".o$b.A$oAo",
        "#CXRLE Pos=0,-1377 Gen=3480106827776\nx = 3, y = 3\nbo$2bo$3o",
        "x = 3, y = 3, rule = B3/S23\n#r 23/36\nbo$2bo$3o!",
        *(
            f"x = 3, y = 3, rule = B3/S23:{grid}\nbo$2bo$3o!"
            for grid in ("T64,64", "P30,0", "T30+5,20", "K30*+1,20", "C30,20", "S30")
        ),
    ],
)
def test_rle_is_read_as_golly_documents_it(pattern, text):
    assert pattern(text) == GLIDER


def test_rle_may_end_early_or_be_empty(pattern, given):
    assert pattern("x = 3, y = 3\nbo$2bo") == [*GLIDER[:2], [0, 0, 0]]
    assert pattern("x = 0, y = 0, rule = B3/S23\n!") == []
    assert not given("cells=in.rle").any()


def test_a_header_that_is_larger_than_the_grid_gives_way(pattern, given):
    pattern("x = 64, y = 64, rule = B3/S23:T64,64\n9$10bo$11bo$9b3o!")
    assert_array_equal(given("cells=in.rle", shape="5x5"), np.pad(GLIDER, 1))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 3, y = 1\n.AB!", "third state"),
        ("x = 3, y = 1, rule = WireWorld\nABC!", "the rule is WIREWORLD"),
        ("x = 3, y = 1, rule = B36/S23:T9,9\n3o!", "the rule is B36/S23"),
        (".O.\n..O\nOOO", "a picture"),
        ("x = 3, y = 3\n", "no live cells"),
    ],
)
def test_what_is_not_life_in_rle_is_refused(pattern, text, words):
    with pytest.raises(ValueError, match=words):
        pattern(text)


def test_integers_that_would_wrap_round_as_they_are_unpacked_are_refused(tmp_path):
    m = om.Machine("Packed", 1)
    m.array("u")
    sim = m.build(2, "cyclic", backend="numpy")
    with netCDF4.Dataset(tmp_path / "packed.nc", "w") as file:
        file.createDimension("x", 2)
        for name, numbers in [("small", [0, 400]), ("large", [0, 4000])]:
            file.createVariable(name, "i2", ["x"])[:] = numbers
            file[name].scale_factor = np.int16(10)
        sim["u"] = file["small"]
        with pytest.raises(ValueError, match="wrap round"):
            sim["u"] = file["large"]
    assert sim["u"].tolist() == [0, 4000]


def test_npz_gives_the_array_of_that_name_or_the_only_one(given):
    np.savez("one.npz", SQUARE)
    np.savez_compressed("many.npz", u=SQUARE, other=SQUARE.T, objects=np.array([{}]))
    for value, expected in (
        ("one.npz", SQUARE),
        ("many.npz", SQUARE),
        ("many.npz:other", SQUARE.T),
    ):
        assert_array_equal(given(f"u={value}"), expected)
    refused("single=many.npz", "no variable 'single'", "u, other, objects")
    refused("u=many.npz:objects", "cannot be read as a .npz file")
    Path("cut.npz").write_bytes(Path("many.npz").read_bytes()[:99])
    refused("u=cut.npz", "cannot be read as a .npz file")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_by_the_rules_of_netcdf(given, version):
    large = np.array([[2**53 + 1, -9], [3, 4]])
    data = xarray.Dataset(
        {
            "u": (("axis1", "axis0"), SQUARE.T),
            "packed": (("y", "x"), SQUARE / 4 + 10),
            "land": (("y", "x"), np.where(SQUARE == 2, np.nan, SQUARE)),
            "large": (("y", "x"), large, {"_FillValue": -9}),
            "ranged": (("y", "x"), SQUARE, {"valid_max": 3}),
        }
    )
    packing = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 10, "_FillValue": -1}
    data.to_zarr("in.zarr", zarr_format=version, encoding={"packed": packing})
    assert_array_equal(given("u=in.zarr"), SQUARE)
    assert_array_equal(given("u=in.zarr/:packed"), SQUARE / 4 + 10)
    assert_array_equal(given("u=in.zarr:land,missing=0"), [[1, 0], [3, 4]])
    assert_array_equal(given("n=in.zarr:large,missing=0"), [[2**53 + 1, 0], [3, 4]])
    for name in ("land", "large", "ranged"):
        refused(f"u=in.zarr:{name}", "1 missing value")
    zarr.save_array("array.zarr", SQUARE, zarr_format=version)
    zarr.save_group("group.zarr", a=SQUARE, zarr_format=version)
    for value in ("array.zarr", "group.zarr"):
        assert_array_equal(given(f"u={value}"), SQUARE)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_each_zarr_array_is_decoded_by_its_own_metadata(given):
    notes, raw = {"scale_factor": 0.5, "_FillValue": -9}, np.array([[2, 6], [4, -9]])
    data = xarray.Dataset({"u": (("axis1", "axis0"), raw, notes)})
    for group in (None, "ocean"):
        data.to_zarr("mixed.zarr", group=group, mode="a", consolidated=False)
    zarr.open_group("mixed.zarr").create_array("nameless", data=raw.T, attributes=notes)
    zarr.create_array("root.zarr", data=raw, dimension_names=("axis1", "axis0"), attributes=notes)
    for value in ("mixed.zarr", "mixed.zarr:ocean/u", "mixed.zarr:nameless", "root.zarr"):
        assert_array_equal(given(f"u={value},missing=4"), SQUARE)


def test_nothing_may_lie_inside_a_store_that_is_replaced():
    assert run("u=1", "state.zarr").exit_code == 0
    np.save("state.zarr/u.npy", SQUARE)
    assert "inside the other" in run("u=state.zarr/u.npy", "state.zarr").stderr
    assert "inside the other" in run("u=state.zarr", "state.zarr/last.nc").stderr


def test_our_own_store_must_have_all_its_chunks(given):
    np.save("q.npy", q := np.arange(8).reshape(2, 2, 2))
    assert run("q=q.npy", "state.zarr").exit_code == 0
    assert_array_equal(given("q=state.zarr"), q)
    assert not given("cells=state.zarr").any()
    Path("state.zarr/q/c/0/0/0").unlink()
    refused("q=state.zarr", "lacks the chunk")
    Path("empty.zarr").mkdir()
    refused("q=empty.zarr", "cannot be read as Zarr")


def test_a_grid_comes_from_text(given):
    Path("u.csv").write_text("1,\n3,4\n")
    refused("u=u.csv", "1 missing value")
    assert_array_equal(given("u=u.csv,missing=2"), SQUARE)
    refused("u=u.csv,missing=2", "has the shape (2, 2)", shape="3x2")
    refused("q=u.csv", "can hold two dimensions")
