"""The examples with coordinates, faces, complex numbers and particles, against exact solutions."""

import basin
import numpy as np
import orders
import pytest
import vortex
import wave_packet
import xarray
from matplotlib.figure import Figure


def test_the_basin_converges_to_stommels_solution():
    errors = []
    for size in (24, 48):
        basin.run(sim := basin.start(size, island=0), 100)
        errors.append(basin.error(sim))
    assert errors[1] < 0.006 and 3.5 < errors[0] / errors[1] < 4.5


def test_the_basin_with_an_island_plots_with_coordinates_and_dates(tmp_path):
    basin.main(tmp_path / "basin.nc", 32)
    data = xarray.load_dataset(tmp_path / "basin.nc")
    last = data.sel(time="2000-04-10")
    assert data.sea.dims == ("y", "x") and 15 < (~data.sea).sum() < 25
    for flow, axis in [(last.u.values, 1), (last.v.values, 0)]:
        land = np.pad(~data.sea.values, 1, constant_values=True)
        coast = (land | np.roll(land, 1, axis))[1 : 1 + len(flow), 1 : 1 + len(flow.T)]
        assert not flow[coast].any() and flow[~coast].all()
    assert abs(last.h.mean()) < 1e-14 * abs(last.h).max() * 32
    east = abs(last.v - basin.stommel(data.y_face, data.x)).sel(x=slice(7e5, None))
    assert east.max() < 0.005 * last.v.max()
    last.v.plot(ax=(panel := Figure().add_subplot()))
    assert (panel.get_xlabel(), panel.get_xlim()) == ("x [m]", (0, 1e6))
    assert "2000-04-10" in panel.get_title()


@pytest.mark.parametrize("wall", orders.WALLS)
def test_orders_at_a_moving_wall(wall, unoptimised):
    for accuracy in (2, 4, 6):
        assert orders.in_space(wall, accuracy) == pytest.approx(accuracy, abs=0.2)
    assert orders.in_space(wall, 2, stretch=0.5) == pytest.approx(2, abs=0.1)
    assert orders.in_time(wall) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("kernel", "order", "limit"), [("explicit", 6, 5e-6), ("implicit", 2, 0.04)]
)
def test_the_wave_packet(kernel, order, limit):
    coarse, fine = (wave_packet.simulate(kernel, n, 8 * n) for n in (512, 1024))
    assert np.log2(wave_packet.error(coarse) / wave_packet.error(fine)) == pytest.approx(
        order, abs=0.1
    )
    assert wave_packet.error(fine) < limit and fine["norm"] == pytest.approx(1, abs=1e-10)


def test_particles_and_dye_follow_the_vortex():
    coarse, fine = (
        vortex.errors(vortex.start(64, 5000)),
        vortex.errors(sim := vortex.start(128, 5000)),
    )
    assert (np.less(fine, [4e-4, 0.02]) & (np.divide(coarse, fine) > 3.7)).all()
    assert sim["density"].sum() == pytest.approx(5000, rel=1e-13)
