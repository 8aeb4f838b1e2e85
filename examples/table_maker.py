"""The smallest machine: each cell writes down its own number between those of its neighbours.

It shows what a boundary means. A cyclic axis wraps round. An open one grows a margin of one cell
on each side, which `init` numbers too.
"""

import orthotope as om


def machine() -> om.Machine:
    m = om.Machine("TableMaker", ndim=1)
    table = m.array("table", "int32")
    total = m.scalar("total", "int32")

    @m.kernel
    def init(b: om.Builder) -> None:
        b.store(table, b.index(0) + 1)

    @m.kernel
    def calculate(b: om.Builder) -> None:
        center = b.load(table)
        row = 10000 * om.shift(center, 1) + 100 * center + om.shift(center, -1)
        b.store(table, row)
        b.store(total, om.reduce(row, "sum"))

    return m


def simulate(boundary: str, backend: str = "auto") -> om.Simulation:
    sim = machine().build((8,), boundary, backend=backend)
    sim.run("init")
    sim.run("calculate")
    return sim


def main() -> None:
    for boundary in ("cyclic", "open"):
        sim = simulate(boundary)
        print(f"{boundary:>6}: {sim['table']}, total {sim['total']}")


if __name__ == "__main__":
    main()
