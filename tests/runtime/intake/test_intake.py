"""Outside data, as assignment and `bind` take it: masks, names, ranges and DLPack."""

import subprocess
import sys
from collections import deque

import netCDF4
import numpy as np
import pytest
import shim
import xarray
from numpy.testing import assert_array_equal

import orthotope as om

SQUARE = np.arange(9.0).reshape(3, 3)  # on which a wrong order still has the right shape
RHO, E = SQUARE, 100 + SQUARE
AXES = ("axis0", "axis1")
HOLED = np.ma.masked_array([1.0, 2, 3], [False, True, False])
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def build(components=("rho", "e"), backend="numpy", shape=(3, 3)):
    m = om.Machine("Intake", ndim=2)
    u = m.array("u")
    m.array("q", components=components)
    m.array("column", axes=(1,))
    m.table("t", (3, 3))
    m.scalar("s")
    m.scalar("small", "float32")
    for dtype in (*INTEGERS, "float32", "bool"):
        m.array(dtype, dtype)
    m.kernel(lambda b: b.store(u, b.load(u) + 1), name="step")
    return m.build(shape, "cyclic", backend=backend)


@pytest.fixture
def sim():
    return build()


def refused(sim, name, data, words, call="write"):
    before = sim[name]
    with pytest.raises(om.OrthotopeError, match=f"(?s){words}"):
        getattr(sim, call)(name, data)
    assert_array_equal(sim[name], before)


def vector(names, *arrays, dimension="q_component"):
    return xarray.DataArray(np.array(arrays), {dimension: list(names)}, (dimension, *AXES))


# Masks


@pytest.mark.parametrize(
    "data",
    [
        HOLED,
        np.ma.masked,
        [1, np.ma.masked, 3],
        [HOLED] * 3,
        ([1, 2, 3], [1, 2, 3], list(HOLED)),
        deque([HOLED]),
    ],
)
def test_a_masked_cell_is_refused(sim, data):
    refused(sim, "u", data, "masked cell.*filled")


def test_masks_are_seen_by_scalars_and_by_bind(sim):
    refused(sim, "s", np.ma.masked, "filled")
    refused(sim, "u", np.ma.masked_equal(SQUARE, 4), "1 masked cell", "bind")


def test_a_mask_that_hides_nothing_is_no_obstacle(sim):
    whole = np.ma.masked_array(SQUARE.copy(), False)
    sim["u"], sim["t"] = whole, list(whole)
    assert sim["u"].tolist() == sim["t"].tolist() == SQUARE.tolist()
    sim.bind("u", whole)
    sim.run("step")
    assert_array_equal(whole, SQUARE + 1)


def test_a_netcdf_variable_brings_its_mask_its_names_and_its_faults(sim, tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        for name in AXES:
            file.createDimension(name, 3)
        turned, holed = (file.createVariable(name, "f4", AXES[::-1]) for name in "ab")
        turned[:], holed[0] = SQUARE.T, 1
        sim["u"] = turned
        assert_array_equal(sim["u"], SQUARE)
        refused(sim, "u", holed, "6 masked cell")
        refused(sim, "q", [turned, holed], "6 masked cell")
        sim["u"] = np.ma.filled(holed[...], 0)  # the advice
        turned.setncattr("missing_value", np.float64(0.1))
        refused(sim, "u", turned, "missing_value not used")


def test_a_variable_that_spans_files_brings_its_mask(sim, tmp_path):
    for k in range(3):
        with netCDF4.Dataset(tmp_path / f"{k}.nc", "w", format="NETCDF3_CLASSIC") as file:
            axes = file.createDimension("axis1", None), file.createDimension("axis0", 3)
            file.createVariable("whole", "f8", axes)[0] = SQUARE[k]
            file.createVariable("holed", "f8", axes)[0] = HOLED
    with netCDF4.MFDataset(str(tmp_path / "*.nc")) as files:
        sim["u"] = files["whole"]
        refused(sim, "u", files["holed"], "3 masked cell")
    assert_array_equal(sim["u"], SQUARE.T)


# Names


def test_a_transpose_is_undone(backend, unoptimised):
    sim = build(backend=backend)
    sim["u"], sim["q"], sim["t"] = SQUARE, [RHO, E], SQUARE
    data = sim.to_xarray()
    sim["u"], sim["q"], sim["t"] = -data["u"].T, -data["q"].T, -data["t"].T
    assert_array_equal(sim["u"], -SQUARE)
    assert_array_equal(sim["q"], [-RHO, -E])
    assert_array_equal(sim["t"], -SQUARE)


@pytest.mark.parametrize(
    ("dimensions", "data", "expected"),
    [
        (("axis0",), [1, 2, 3], [[1] * 3, [2] * 3, [3] * 3]),
        (("axis1",), [1, 2, 3], [[1, 2, 3]] * 3),
        (("time", "axis0"), [[1, 2, 3]], [[1] * 3, [2] * 3, [3] * 3]),
        (("axis1", "time", "axis0"), SQUARE[:, None], SQUARE.T),
        (("x", "y"), SQUARE, SQUARE),
        (("y",), [1, 2, 3], [[1, 2, 3]] * 3),
        ((), 5, np.full((3, 3), 5)),
    ],
)
@pytest.mark.parametrize("kind", [xarray.DataArray, xarray.Variable])
def test_dimensions_go_by_the_machines_names_and_else_by_position(
    sim, kind, dimensions, data, expected
):
    sim["u"] = sim["q"] = kind(data=data, dims=dimensions)
    assert_array_equal(sim["u"], expected)
    assert_array_equal(sim["q"], [expected] * 2)


def test_a_foreign_dimension_takes_the_only_place_that_is_left(sim):
    sim["u"] = data = xarray.DataArray(SQUARE, dims=("x", "axis0"))
    assert_array_equal(sim["u"], SQUARE.T)
    refused(sim, "q", data, "cannot be matched")


def test_the_items_of_a_list_keep_their_names(sim):
    sim["q"] = [xarray.DataArray(RHO.T, dims=AXES[::-1]), E]
    assert_array_equal(sim["q"], [RHO, E])
    refused(sim, "u", [xarray.DataArray([1, 2, 3], dims="axis0")] * 3, "needs axis1")


@pytest.mark.parametrize(
    ("name", "dimensions"),
    [("column", ("axis0",)), ("u", ("time", *AXES)), ("s", ("axis0",))],
)
def test_a_dimension_with_no_place_is_refused(sim, name, dimensions):
    data = xarray.DataArray(np.ones([3] * len(dimensions)), dims=dimensions)
    refused(sim, name, data, "cannot be matched.*values")


def test_the_grids_names_mean_nothing_to_a_table(sim):
    sim["t"] = xarray.DataArray(SQUARE, dims=AXES[::-1])
    assert_array_equal(sim["t"], SQUARE)


@pytest.mark.parametrize(
    "data",
    [
        vector(("e", "rho"), E, RHO),
        vector(("e", "rho"), E, RHO).transpose("axis1", "q_component", "axis0"),
        vector(("e", "rho"), E, RHO, dimension="other_component"),
        vector(("e", "p", "rho"), E, 0 * E, RHO),
        vector((b"e", b"rho"), E, RHO),
        xarray.Dataset({"e": (("y", "x"), E), "rho": (("y", "x"), RHO)}).to_dataarray(),
        vector(("a", "b"), RHO, E),
        vector(("rho", "p"), RHO, E),
        vector(("rho", "e"), RHO, E).assign_attrs(components='["e", "rho"]'),
        xarray.DataArray([RHO, E], attrs={"components": "density and energy"}),
    ],
)
def test_components_go_by_the_machines_names_and_else_by_position(sim, data):
    sim["q"] = data
    assert_array_equal(sim["q"], [RHO, E])


def test_a_number_for_each_component_is_not_taken_for_a_row():
    sim = build(shape=(2, 2))
    sim["q"] = xarray.DataArray([5, 1], {"q_component": ["e", "rho"]})
    assert sim["q"].tolist() == [[[1, 1], [1, 1]], [[5, 5], [5, 5]]]


@pytest.mark.parametrize("names", [("e", "p"), ("e",), ("e", "e"), ("rho", "e", "rho")])
def test_components_that_half_agree_are_refused(sim, names):
    refused(sim, "q", vector(names, *[E] * len(names)), "has the components")


@pytest.mark.parametrize("opener", [xarray.open_dataset, netCDF4.Dataset])
def test_our_files_give_their_components_bools_and_extremes(sim, tmp_path, opener):
    other = build(components=("e", "rho"))
    other["q"], other["bool"], other["uint16"] = [E, RHO], SQUARE > 4, 65535
    other.save(tmp_path / "other.nc")
    with opener(tmp_path / "other.nc") as file:
        for name in ("q", "bool", "uint16"):
            sim[name] = file[name]
    assert_array_equal(sim["q"], [RHO, E])
    assert_array_equal(sim["bool"], SQUARE > 4)
    assert (sim["uint16"] == 65535).all()


def test_components_that_the_user_has_reordered_are_not_reordered_again(sim, tmp_path):
    other = build(components=("e", "rho"))
    other["q"] = [E, RHO]
    other.save(tmp_path / "other.nc")
    turned = xarray.load_dataset(tmp_path / "other.nc")["q"].isel(q_component=[1, 0])
    refused(sim, "q", turned.drop_vars("q_component"), "whether they have been reordered")
    sim["q"] = turned
    assert_array_equal(sim["q"], [RHO, E])


def test_the_names_of_components_outlast_an_operation_that_drops_attributes(sim, tmp_path):
    other = build(components=("e", "rho"))
    other["q"] = [E, RHO]
    other.series(tmp_path / "other.nc", "q").append()
    sim["q"] = xarray.load_dataset(tmp_path / "other.nc")["q"].mean("time", keep_attrs=False)
    assert_array_equal(sim["q"], [RHO, E])


def test_a_slice_of_a_larger_machine_fills_a_whole_array(sim):
    sim["u"] = xarray.DataArray(SQUARE, dims=("axis2", "axis1"))
    assert_array_equal(sim["u"], SQUARE.T)


def test_bind_goes_by_name_without_a_copy(sim):
    mine = xarray.DataArray(SQUARE.copy(), dims=AXES[::-1])
    sim.bind("u", mine)
    sim.run("step")
    assert_array_equal(sim["u"], SQUARE.T + 1)
    assert_array_equal(mine, SQUARE + 1)
    refused(sim, "q", vector(("e", "rho"), E, RHO), "assign, which reorders", "bind")
    refused(sim, "u", mine[0], "needs an array of shape", "bind")


# Ranges


@pytest.mark.parametrize("target", INTEGERS)
def test_an_integer_fits_or_is_refused(sim, target):
    low, high = np.iinfo(target).min, np.iinfo(target).max
    for source in INTEGERS:
        for number in (low - 1, low, high, high + 1):
            if np.iinfo(source).min <= number <= np.iinfo(source).max:
                row = np.array([0, number, 1], source)
                for data in (row, row[1], row.astype(row.dtype.newbyteorder()), list(row)):
                    if low <= number <= high:
                        sim[target] = data
                        assert int(sim[target][0, 1]) == number
                    else:
                        refused(sim, target, data, f"{number} do not fit")


@pytest.mark.parametrize("number", [1e39, -1e39, 10**39, 2.0**128 - 2.0**103])
def test_a_finite_number_never_becomes_infinite(sim, number):
    refused(sim, "small", number, "do not fit in the float32")
    for others in ([0, 1], [np.nan, 1], [np.inf, -np.inf]):
        refused(sim, "float32", np.array([*others, number], float), "beyond ±3.4e.38")


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="needs a wider float")
def test_a_long_double_may_not_fit_float64(sim):
    refused(sim, "u", np.longdouble("1e400"), "do not fit in the float64")


def test_floats_may_round_and_may_be_infinite_already(sim):
    largest = (2 - 2.0**-23) * 2.0**127
    sim["float32"] = [[np.nan, np.inf, -np.inf], [3.4028235e38, -3.4028235e38, 1e-60], [0, 0, 0]]
    assert_array_equal(sim["float32"][:2], [[np.nan, np.inf, -np.inf], [largest, -largest, 0]])
    sim["small"] = np.inf
    assert sim["small"] == np.inf


def test_ranges_are_checked_on_the_device(cuda, unoptimised):
    sim = build(backend="cuda")
    refused(sim, "int32", cuda.asarray(np.array([0, 2**31, 0])), "2147483648 do not fit")
    refused(sim, "float32", cuda.asarray(np.array([np.nan, 1e39, 0])), "do not fit")
    sim["float32"] = cuda.asarray(np.array([np.nan, np.inf, 0.5]))
    assert_array_equal(sim["float32"][0], [np.nan, np.inf, 0.5])


def test_types_that_cannot_overflow_are_not_looked_at(unoptimised):
    with shim.installed() as cupy:
        sim = build(backend="cuda")
        pairs = [("int32", "int16"), ("int64", "uint32"), ("float32", "uint64"), ("u", "float32")]
        arrays = {name: cupy.asarray(SQUARE.astype(dtype)) for name, dtype in pairs}
        shim.counts.clear()
        for name, array in arrays.items():
            sim[name] = array
        assert not shim.counts


# DLPack


class Tensor:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def viewed(kind, view):
    """A tensor that also has `__array__`, as PyTorch's and JAX's do."""

    class Viewed(kind):
        def __array__(self, dtype=None, copy=None):
            return view(self.array)

    return Viewed


@pytest.fixture
def old_numpy(monkeypatch):
    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: frozen(from_dlpack(x)))
    monkeypatch.setattr(np, "__version__", "2.2.4")


def frozen(array):
    return np.broadcast_to(array, array.shape)


needs_versions = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="needs NumPy's own writable tensors"
)


def binds(sim, kind):
    sim.bind("u", kind(mine := SQUARE.copy()))
    sim.run("step")
    assert_array_equal(mine, SQUARE + 1)


@needs_versions
def test_a_versioned_tensor_says_whether_it_is_writable(sim):
    binds(sim, Tensor)
    refused(sim, "u", Tensor(frozen(SQUARE)), "it is read-only", "bind")


def test_an_unversioned_tensor_is_bound_if_its_own_view_is_writable(sim):
    binds(sim, viewed(Unversioned, np.asarray))
    for kind in (Unversioned, viewed(Unversioned, frozen), viewed(Unversioned, np.copy)):
        refused(sim, "u", kind(SQUARE.copy()), "DLPack from before 1.0", "bind")


@needs_versions
def test_an_old_numpy_is_got_round_or_named(old_numpy, sim):
    binds(sim, viewed(Tensor, np.asarray))
    refused(sim, "u", Tensor(SQUARE.copy()), "NumPy 2.2.4 takes.*2.2.5", "bind")


@pytest.mark.parametrize("kind", [Tensor, Unversioned])
def test_any_tensor_can_be_assigned_or_bound_for_reading(sim, kind):
    sim["u"] = kind(SQUARE)
    sim.bind("t", kind(SQUARE))
    assert sim["u"].tolist() == sim["t"].tolist() == SQUARE.tolist()


def test_numpy_data_needs_no_other_library():
    code = """
import sys, numpy as np, orthotope as om
m = om.Machine("M", 1)
m.array("u")
sim = m.build(2, "cyclic", backend="numpy")
sim["u"] = np.ma.masked_array([1, 2])
sim.bind("u", np.ones(2))
sys.exit(sorted({"xarray", "netCDF4"} & sys.modules.keys()) or 0)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
