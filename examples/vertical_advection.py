"""COSMO's vertical advection of the wind: an implicit step, with a tridiagonal system per column.

The axes are (k, j, i), and k = 0 is the top. The statics have the names that COSMO gives them.
"""

from typing import Any

import numpy as np

import orthotope as om

Fields = dict[str, np.ndarray]

RATE = 3 / 20  # the inverse of the time step


def tendency(
    b: om.Builder,
    w: om.Value,
    stage: om.Value,
    start: om.Value,
    forcing: om.Value,
    rate: om.Value | float,
    beta: float = 0,
) -> om.Value:
    """The rate of change of a field over a step from `start`: `forcing`, and advection by `w`.

    `w` is on the top face of each cell. The scheme is centred in time if `beta` is 0, and fully
    implicit if it is 1. Its explicit part advects `stage`, the latest estimate of the field.
    """
    implicit, explicit = (1 + beta) / 2, (1 - beta) / 2
    k = b.index(0)
    above = om.where(k == 0, 0, w / 2)  # nothing crosses the lid or the ground
    below = om.where(k == b.size(0) - 1, 0, w[1, 0, 0] / 2)
    advection = above * (stage - stage[-1, 0, 0]) + below * (stage[1, 0, 0] - stage)
    lower, upper = -implicit * above, implicit * below
    rhs = rate * start + forcing - explicit * advection
    end = om.solve_tridiagonal(lower, rate - lower - upper, upper, rhs, axis=0)
    return rate * (end - start)


def machine(beta: float = 0) -> om.Machine:
    m = om.Machine("VerticalAdvection", ndim=3)
    wcon, u_stage, u_pos = m.array("wcon"), m.array("u_stage"), m.array("u_pos")
    utens, utens_stage = m.array("utens"), m.array("utens_stage")

    @m.kernel
    def step(b: om.Builder) -> None:
        w = b.load(wcon)
        w = (w + w[0, 0, 1]) / 2  # u lies between two columns
        forcing = b.load(utens) + b.load(utens_stage)
        b.store(utens_stage, tendency(b, w, b.load(u_stage), b.load(u_pos), forcing, RATE, beta))

    return m


def start(fields: Fields, beta: float = 0, **options: Any) -> om.Simulation:
    """`wcon` has one more column along i than the rest. It goes in the margin of that open axis."""
    sim = machine(beta).build(fields["u_pos"].shape, [om.Clamp(), "open", "open"], **options)
    for name, field in fields.items():
        sim.write(name, field, margins=name == "wcon")
    return sim


def waves(shape: tuple[int, int, int]) -> Fields:
    """Inputs that vary along every axis, so that no term drops out."""
    levels, rows, columns = shape
    k, j, i = np.indices((levels, rows, columns + 1))
    wcon = 0.12 * np.sin(0.3 + 0.9 * k + 0.5 * j + 0.7 * i)
    k, j, i = np.indices(shape)
    return {
        "wcon": wcon,
        "u_stage": 7 + np.cos(1.1 * k + 0.4 * j - 0.6 * i),
        "u_pos": 6 + np.sin(0.5 * k - 0.8 * j + 0.3 * i),
        "utens": 0.1 * np.cos(0.2 * k + 0.6 * j + 0.9 * i),
        "utens_stage": 0.2 + 0.05 * k - 0.03 * j + 0.02 * i,
    }


def by_dense_matrices(fields: Fields, beta: float = 0) -> np.ndarray:
    """The same tendency from LAPACK, one column at a time."""
    w, s, p = fields["wcon"], fields["u_stage"], fields["u_pos"]
    f = RATE * p + fields["utens"] + fields["utens_stage"]
    identity = np.eye(len(p))
    difference = np.diff(identity, axis=0)  # from levels to the faces between them
    x = np.empty_like(p)
    for j, i in np.ndindex(p.shape[1:]):
        g = (w[1:, j, i] + w[1:, j, i + 1]) / 4
        advection = abs(difference.T) * g @ difference
        rhs = f[:, j, i] - (1 - beta) / 2 * advection @ s[:, j, i]
        x[:, j, i] = np.linalg.solve(RATE * identity + (1 + beta) / 2 * advection, rhs)
    return RATE * (x - p)


def main() -> None:
    fields = waves((6, 4, 5))
    print("β    sum of the tendency  largest difference from dense solves")
    for beta in (0, 0.2):
        sim = start(fields, beta)
        sim.run("step")
        error = abs(sim["utens_stage"] - by_dense_matrices(fields, beta)).max()
        print(f"{beta:<5}{sim['utens_stage'].sum():<21.13f}{error:.1e}")


if __name__ == "__main__":
    main()
