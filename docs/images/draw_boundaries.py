"""Draws the pictures of docs/reference/boundaries.md. Orthotope supplies every number."""

import itertools
from pathlib import Path

import numpy as np

import orthotope as om

DATA = np.array([2, 3, 5, 6, 4])
REACH = 3
CELL = 32  # pixels
INSIDE, OUTSIDE, INVALID, INK = "#9ecae1", "#fdd0a2", "#eeeeee", "#222222"

# Each rule, and how far inside the face its mirror stands, in cells.
RULES = {
    "cyclic": ("cyclic", None),
    "fixed": (om.Fixed(1), None),
    "clamp": (om.Clamp(), None),
    "mirror-face": (om.Mirror("face"), 0),
    "mirror-cell": (om.Mirror("cell"), 0.5),
    "mirror-odd": (om.Mirror("face", sign=-1), 0),
    "dirichlet": (om.Dirichlet(1), 0),
    "neumann": (om.Neumann(1), 0),
    "sides": (om.Sides(om.Fixed(1), om.Clamp()), None),
}


def padded(data, boundary, reach):
    """What loads of `data` find, up to `reach` cells beyond each end."""
    result = np.zeros(np.add(data.shape, 2 * reach), int)
    for offset in itertools.product(range(-reach, reach + 1), repeat=data.ndim):
        m = om.Machine("Look", data.ndim)
        u = m.array("u", "int32")
        m.kernel(lambda b, u=u, offset=offset: b.store(u, b.load(u)[offset]), name="look")
        sim = m.build(data.shape, boundary, backend="numpy")
        sim["u"] = data
        sim.run("look")
        corner = np.add(offset, reach)
        result[tuple(map(slice, corner, corner + data.shape))] = sim["u"]
    return result


def box(x, y, width, height, colour):
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def text(x, y, words, anchor="middle"):
    words = str(words).replace("-", "−")
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{INK}">{words}</text>'


def cell(x, y, number, colour):
    return box(x + 1, y + 1, CELL - 2, CELL - 2, colour) + text(x + CELL / 2, y + 21, number)


def save(name, width, height, shapes):
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="13"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', box(0, 0, width, height, "white")]
    path = Path(__file__).with_name(f"boundary-{name}.svg")
    path.write_text("\n".join([*lines, *shapes, "</svg>\n"]), encoding="utf-8")


def draw_rule(name, rule, mirror):
    """A bar for each cell, with its number below."""
    values, unit = padded(DATA, rule, REACH), 6
    zero = 8 + unit * values.max()
    floor, width = zero - unit * min(values.min(), 0), CELL * len(values)
    shapes = []
    for k, value in enumerate(values):
        colour = INSIDE if REACH <= k < REACH + len(DATA) else OUTSIDE
        top = zero - unit * max(value, 0)
        shapes.append(box(CELL * k + 2, top, CELL - 4, unit * abs(value), colour))
        shapes.append(text(CELL * (k + 0.5), floor + 16, value))
    shapes.append(box(0, zero, width, 1, "#888888"))
    if mirror is not None:
        inset = CELL * (REACH + mirror)
        shapes += [box(x - 1, 2, 2, floor, INK) for x in (inset, width - inset)]
    save(name, width, floor + 22, shapes)


def draw_open():
    """Each value is stored to an array of its own, where a zero marks an invalid cell."""
    rows = {
        "u": lambda u: u,
        "u[-1]": lambda u: u[-1],
        "u[2]": lambda u: u[2],
        "u[-1] + u[2]": lambda u: u[-1] + u[2],
    }
    m = om.Machine("Open", 1)
    u = m.array("u", "int32")
    results = [m.array(f"row{k}", "int32") for k in range(len(rows))]

    @m.kernel
    def look(b):
        for result, function in zip(results, rows.values(), strict=True):
            b.store(result, function(b.load(u)))

    sim = m.build(DATA.shape, "open", backend="numpy")
    sim.write("u", [1, *DATA, 7, 8], margins=True)
    sim.run("look")
    [(lower, upper)], left, shapes = sim.margins, 96, []
    for row, (label, result) in enumerate(zip(rows, results, strict=True)):
        shapes.append(text(left - 8, CELL * row + 21, label, "end"))
        for k, value in enumerate(sim.read(result.name, margins=True)):
            colour = INSIDE if lower <= k < lower + len(DATA) else OUTSIDE
            shapes.append(cell(left + CELL * k, CELL * row, value, colour if value else INVALID))
    save("open", left + CELL * (lower + len(DATA) + upper), CELL * len(rows), shapes)


def draw_corners():
    data = np.arange(1, 7).reshape(2, 3)
    values = padded(data, [om.Fixed(9), om.Mirror("face", sign=-1)], 1)
    inside = np.pad(np.ones_like(data), 1)
    shapes = [
        cell(CELL * j, CELL * i, value, INSIDE if inside[i, j] else OUTSIDE)
        for (i, j), value in np.ndenumerate(values)
    ]
    save("corners", CELL * values.shape[1], CELL * values.shape[0], shapes)


if __name__ == "__main__":
    for name, (rule, mirror) in RULES.items():
        draw_rule(name, rule, mirror)
    draw_open()
    draw_corners()
