"""COSMO's vertical advection, the ADI heat solver, and the miniature dynamical core."""

import adi_heat
import dynamical_core as core
import numpy as np
import pytest
import vertical_advection as vadv
from matplotlib.image import imread
from numpy.testing import assert_allclose

# For each β: the sum of the output, then cells (0, 0, 0), (3, 1, 2) and (5, 3, 4).
CHECK_VALUES = {
    0: [35.7116215766886, 0.291771403656396, 0.252372652926841, 0.540179972752656],
    0.2: [35.7182347674610, 0.285633491412809, 0.258553946672344, 0.540222421267235],
}


def advect(fields, beta, backend):
    sim = vadv.start(fields, beta, backend=backend)
    sim.run("step")
    return sim["utens_stage"]


@pytest.mark.parametrize("beta", CHECK_VALUES)
def test_vertical_advection_gives_the_check_values(beta, backend):
    fields = vadv.waves((6, 4, 5))
    out = advect(fields, beta, backend)
    found = [out.sum(), out[0, 0, 0], out[3, 1, 2], out[5, 3, 4]]
    assert_allclose(found, CHECK_VALUES[beta], rtol=0, atol=1e-13)
    assert_allclose(out, vadv.by_dense_matrices(fields, beta), rtol=0, atol=1e-14)


@pytest.mark.parametrize("levels", [1, 2, 20])
@pytest.mark.parametrize("backend", ["numpy", "cpp"])
def test_vertical_advection_takes_any_number_of_levels(levels, backend):
    fields = vadv.waves((levels, 3, 19))
    assert_allclose(advect(fields, 0, backend), vadv.by_dense_matrices(fields), atol=1e-14)


@pytest.mark.parametrize("beta", CHECK_VALUES)
def test_nothing_is_advected_without_a_wind_or_a_vertical_gradient(beta, backend):
    fields = vadv.waves((6, 4, 5))
    calm = fields | {"wcon": 0 * fields["wcon"]}
    level = {name: field[[2] * 6] for name, field in fields.items()} | {"wcon": fields["wcon"]}
    for each in (calm, level):
        assert_allclose(
            advect(each, beta, backend), each["utens"] + each["utens_stage"], atol=1e-14
        )


@pytest.mark.parametrize("backend", ["numpy", "cpp"])
def test_alternating_directions_converge_at_second_order(backend):
    def error(size):
        sim = adi_heat.simulate(size, 0.02, size // 8, backend)
        assert sim["rate"] > 5  # an explicit step needs 1/4 or less
        return abs(sim["temperature"] - adi_heat.exact(size, 0.02)).max()

    errors = np.array([error(size) for size in (32, 64, 128)])
    assert errors[-1] < 2e-4
    assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.1)


# The core again in plain NumPy, with textbook stencils and dense matrices.


def at(x, offset, axis, is_w=False):
    """x at a neighbour. Above and below, w is zero and everything else repeats."""
    if axis:
        return np.roll(x, -offset, axis)
    padded = np.pad(x, [(3, 3), (0, 0), (0, 0)], "constant" if is_w else "edge")
    return padded[3 + offset : 3 + offset + len(x)]


def net_flux(x, speed_in, speed_out, axis, is_w=False):
    def flux(speed, face):
        a, b, c, d = (at(x, face + n, axis, is_w) for n in (-2, -1, 0, 1))
        return speed * np.where(speed > 0, -a + 5 * b + 2 * c, 2 * b + 5 * c - d) / 6

    return flux(speed_out, 1) - flux(speed_in, 0)


def divergence(wind):
    return sum(at(wind[n], 1, n, n == 0) - wind[n] for n in range(3))


def slow_tendency(n, wind, old, buoyancy, span):
    def advection(axis):
        ahead = at(wind[axis], 1, axis, axis == 0)
        speed_in = (wind[axis] + at(wind[axis], -1, n, axis == 0)) / 2
        speed_out = (ahead + (wind[axis] if axis == n else at(ahead, -1, n))) / 2
        return wind[n] * (speed_out - speed_in) - net_flux(
            wind[n], speed_in, speed_out, axis, n == 0
        )

    level = advection(1) + advection(2)
    if n == 0:
        return level + advection(0) - (buoyancy + at(buoyancy, -1, 0)) / 2
    w, end = (wind[0] + at(wind[0], -1, n)) / 2, np.empty_like(level)
    identity = np.eye(len(w))
    for j, i in np.ndindex(w.shape[1:]):
        g = w[1:, j, i] / 2
        matrix = np.diag(g, 1) - np.diag(g, -1)
        matrix -= np.diag(matrix.sum(axis=1))
        rhs = old[n, :, j, i] / span + level[:, j, i] - matrix @ wind[n, :, j, i] / 2
        end[:, j, i] = np.linalg.solve(identity / span + matrix / 2, rhs)
    return (end - old[n]) / span


def smoothed(x):
    laplacian = sum(at(x, n, axis) for n in (-1, 1) for axis in (1, 2)) - 4 * x
    new = x.copy()
    for axis in (1, 2):
        flux = at(laplacian, 1, axis) - laplacian
        flux[flux * (at(x, 1, axis) - x) > 0] = 0
        new -= core.SMOOTHING * (flux - at(flux, -1, axis))
    return new


def reference_step(old_wind, old_pressure, old_tracers, diffusivity):
    wind, tracers, dt = old_wind, old_tracers, 1 / core.SUBSTEPS
    for span in (1 / 3, 1 / 2, 1):
        forcing = np.array([slow_tendency(n, wind, old_wind, tracers[0], span) for n in range(3)])
        wind, pressure, drift = old_wind, old_pressure, 0
        for _ in range(round(span / dt)):
            stress = dt * pressure - core.DAMPING * divergence(wind)
            wind = wind + dt * forcing - [stress - at(stress, -1, n) for n in range(3)]
            wind[0, 0] = 0
            pressure = pressure - dt * core.SOUND_SPEED**2 * divergence(wind)
            drift = drift + dt * wind
        faces = [(drift[n], at(drift[n], 1, n, n == 0), n) for n in range(3)]
        tracers = old_tracers - [sum(net_flux(q, *face) for face in faces) for q in tracers]

    identity = np.eye(len(diffusivity))
    difference = np.diff(identity, axis=0)
    inverse = np.linalg.inv(identity + difference.T * diffusivity[1:] @ difference)
    v, u, *tracers = (np.tensordot(inverse, smoothed(x), 1) for x in [*wind[1:], *tracers])
    return np.array([smoothed(wind[0]), v, u]), pressure, np.array(tracers)


@pytest.mark.parametrize("backend", ["numpy", "cpp"])
def test_the_core_agrees_with_numpy_and_conserves_its_tracers(backend, unoptimised):
    shape, rng = (7, 6, 9), np.random.default_rng(0)
    wind, pressure = rng.uniform(-0.2, 0.2, (3, *shape)), rng.uniform(-0.1, 0.1, shape)
    wind[0, 0] = 0  # the lid
    tracers, diffusivity = rng.uniform(0, 0.1, (core.TRACERS, *shape)), rng.uniform(0, 1, shape[0])
    state = {"wind": wind, "pressure": pressure, "tracers": tracers}

    sim = core.start(shape, backend)
    for name, field in (state | {"diffusivity": diffusivity}).items():
        sim[name] = field
    sim.run("step", 2)

    expected = reference_step(*reference_step(*state.values(), diffusivity), diffusivity)
    for name, field in zip(state, expected, strict=True):
        assert_allclose(sim[name], field, atol=1e-13, err_msg=name)
    assert_allclose(sim["tracers"].sum(axis=(1, 2, 3)), tracers.sum(axis=(1, 2, 3)), rtol=1e-14)


def test_the_bubble_rises(unoptimised):
    sim = core.start((16, 16, 16), "cpp")

    def depth():
        return np.average(np.arange(16), weights=sim["tracers"][0].sum(axis=(1, 2)))

    before = depth()
    sim.run("step", 48)
    assert depth() < before - 3


def test_the_core_is_drawn(tmp_path):
    core.main(["--size", "8", "--output", str(tmp_path / "core.png")])
    assert imread(tmp_path / "core.png").std() > 0
