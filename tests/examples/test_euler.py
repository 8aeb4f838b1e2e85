"""The Euler solver on a torus: Sod's tube, smooth waves and Kelvin–Helmholtz."""

import euler
import kelvin_helmholtz
import numpy as np
import pytest
import sod
from matplotlib.image import imread
from numpy.testing import assert_allclose
from sod import Gas


def random_gas(shape):
    density, pressure, *velocity = np.random.default_rng(0).random((2 + len(shape), *shape))
    return [0.5 + density, *(v - 0.4 for v in velocity), 0.5 + pressure]


def totals(sim):
    return sim["state"].reshape(len(sim["state"]), -1).sum(axis=1)


@pytest.mark.parametrize(
    ("left", "right", "pressure", "velocity"),
    [
        (sod.LEFT, sod.RIGHT, 0.30313, 0.92745),
        (Gas(1, 0, 1000), Gas(1, 0, 0.01), 460.894, 19.5975),
        (Gas(1, 0, 0.01), Gas(1, 0, 100), 46.0950, -6.19633),
    ],
)
def test_the_exact_solver_finds_the_known_star_states(left, right, pressure, velocity):
    star = sod.star_state(left, right)
    assert (star.pressure, star.velocity) == pytest.approx((pressure, velocity), rel=1e-5)


def test_the_exact_solution_conserves_what_it_should():
    mass, momentum, energy = np.mean(euler.conserved(sod.exact(5000)), axis=1)
    assert (mass, energy) == pytest.approx((1.125 / 2, 1.1 / 0.4 / 2), rel=2e-4)
    assert momentum == pytest.approx((1 - 0.1) * sod.END_TIME, rel=2e-4)  # the push of the ends


def test_sods_tube_converges_to_the_exact_solution():
    errors = []
    for size in (100, 400):
        sim = sod.start(size, backend="cpp")
        euler.advance(sim, sod.END_TIME)
        tube, image = np.split(np.array(euler.primitive(sim["state"])), 2, axis=1)
        assert_allclose(image[:, ::-1] * [[1], [-1], [1]], tube, atol=1e-11)
        errors.append(abs(tube - sod.exact(size)).mean(axis=1))
    assert np.all(np.log2(errors[0] / errors[1]) / 2 > 0.8)  # jumps allow first order at most
    assert np.all(errors[1] < 3e-3)
    _, velocity, pressure = tube[:, 220:320].mean(axis=1)
    assert (pressure, velocity) == pytest.approx((0.30313, 0.92745), rel=1e-3)


@pytest.mark.parametrize(
    ("velocity", "size"),
    [((0.7,), 128), ((3.0,), 128), ((-3.0,), 128), ((0.7, -0.3), 64)],
    ids=["subsonic", "supersonic", "backwards", "slanted"],
)
def test_a_smooth_wave_converges_at_second_order(velocity, size):
    def error(n):
        phase = (np.indices((n,) * len(velocity)) + 0.5).sum(axis=0) / n

        def density(time):
            return 1 + 0.2 * np.sin(2 * np.pi * (phase - sum(velocity) * time))

        sim = euler.start([density(0), *velocity, 1], 1 / n, ["cyclic"] * len(velocity), "cpp")
        euler.advance(sim, 0.3)
        return abs(sim["state"][0] - density(0.3)).mean()

    assert np.log2(error(size) / error(2 * size)) == pytest.approx(2, abs=0.15)


def test_sound_converges_at_second_order():
    """Here the step is as long as it can be, so a first-order time scheme would show."""

    def error(n):
        c, x = np.sqrt(1.4), (np.arange(n) + 0.5) / n
        wave = 1e-7 * np.sin(2 * np.pi * x)
        sim = euler.start([1 + wave, c * wave, 1 + c**2 * wave], 1 / n, ["cyclic"], "cpp")
        euler.advance(sim, 1 / c)
        return abs(sim["state"][0] - 1 - wave).mean()

    assert np.log2(error(128) / error(256)) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("shape", "backend"), [((50,), "cpp"), ((18, 23), "cpp"), ((5, 6, 7), "numpy")]
)
def test_mass_momentum_and_energy_are_conserved_on_a_torus(shape, backend):
    sim = euler.start(random_gas(shape), 0.1, ["cyclic"] * len(shape), backend)
    before = totals(sim)
    assert euler.advance(sim, 0.5) > 15
    assert_allclose(totals(sim), before, rtol=1e-13)


@pytest.mark.parametrize("axis", range(3))
def test_a_tube_is_the_same_along_any_of_three_axes(axis):
    density, velocity, pressure = random_gas((12,))
    tube = euler.start([density, velocity, pressure], 1, ["cyclic"], "numpy")
    shape = [12 if each == axis else 1 for each in range(3)]
    w = [density, *(velocity * (each == axis) for each in range(3)), pressure]
    box = euler.start([field.reshape(shape) for field in w], 1, ["cyclic"] * 3, "numpy")
    for sim in (tube, box):
        assert euler.advance(sim, 0.05) == 1
    assert_allclose(box["state"].reshape(5, 12)[[0, 1 + axis, 4]], tube["state"], atol=1e-14)


def test_the_step_follows_the_fastest_signal_and_stops_at_the_end():
    sim = euler.start([np.full(8, 1.4), -3, 1], 0.1, ["cyclic"], "numpy")  # sound has speed 1
    dt = 0.5 * 0.1 / (3 + 1)
    sim["end_time"] = 2.5 * dt
    for time, done in [(dt, False), (2 * dt, False), (2.5 * dt, True)]:
        sim.run("step")
        assert (sim["time"], sim["done"]) == (pytest.approx(time), done)
    with pytest.raises(ValueError, match="cannot run from"):
        euler.advance(sim, dt)


def test_a_negative_pressure_ends_the_run():
    sim = euler.start([1, 0, np.array([1, 1, -1, 1])], 1, ["cyclic"], "cpp")
    with pytest.raises(FloatingPointError, match="not positive"):
        euler.advance(sim, 1e9)


def test_a_state_that_is_not_a_number_is_never_done():
    sim = euler.start([1, 0, np.array([1, 1, np.nan, 1])], 1, ["cyclic"], "numpy")
    with pytest.raises(FloatingPointError):
        euler.advance(sim, 1)
    assert not sim["done"]


def test_a_pressure_that_turns_negative_in_the_last_step_is_an_error():
    sim = euler.start([np.array([2, 8]), np.array([2, 1]), 8], 1, ["cyclic"], "numpy")
    sim["cfl"] = 100
    with pytest.raises(FloatingPointError, match="not positive"):
        euler.advance(sim, 0.75)
    assert np.isfinite(sim["state"]).all()


@pytest.mark.parametrize("cfl", [0, -1, np.nan])
def test_a_step_of_no_length_is_an_error(cfl):
    sim = euler.start([np.ones(4), 0, 1], 1, ["cyclic"], "numpy")
    sim["cfl"] = cfl
    with pytest.raises(FloatingPointError):
        euler.advance(sim, 1)


def test_kelvin_helmholtz_agrees_on_every_back_end(backend):
    found, expected = (kelvin_helmholtz.start(12, each) for each in (backend, "numpy"))
    assert euler.advance(found, 0.05) == euler.advance(expected, 0.05)
    assert_allclose(found["state"], expected["state"], atol=1e-12)


def test_kelvin_helmholtz_grows():
    sim = kelvin_helmholtz.start(64, "cpp")
    before = abs(sim["state"][1]).mean()
    euler.advance(sim, 1)
    assert abs(sim["state"][1]).mean() > 3 * before


def test_kelvin_helmholtz_shows_progress_and_writes_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kelvin_helmholtz.main(["--size", "32", "--end-time", "0.1"])
    assert "step" in capsys.readouterr().err
    brightness = imread("kelvin_helmholtz.png")[..., :3].mean(axis=2)
    assert brightness.shape == (32, 32)
    assert brightness[16].min() > brightness[0].max() + 0.3  # the stream stands out


@pytest.mark.parametrize(
    "argv", [["--size", "0"], ["--end-time", "nan"], ["--output", "missing/picture.png"]]
)
def test_kelvin_helmholtz_refuses_bad_options_before_it_runs(argv, capsys):
    with pytest.raises(SystemExit):
        kelvin_helmholtz.main(argv)
    assert f"{argv[0]} " in capsys.readouterr().err.splitlines()[-1]
