"""Fails if many builds or many steps leave anything behind: `python leaks.py BUILDS STEPS`."""

import gc
import os
import sys
import threading
from pathlib import Path

import orthotope as om


def build(number):
    m = om.Machine("Leaky", ndim=2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, (b.load(u)[1, 0] + b.load(u)[0, 1]) / 2), name="step")
    sim = m.build((16 + number % 7, 2048), "cyclic", backend="cpp", threads=2)
    sim["u"] = 1
    sim.run("step", 3)
    return sim


def held():
    gc.collect()
    maps = Path("/proc/self/maps").read_text()
    return {
        "objects": len(gc.get_objects()),
        "pages": int(Path("/proc/self/statm").read_text().split()[1]),
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")) + threading.active_count(),
        "mappings": maps.count("\n"),
    }


def main(builds, steps):
    m = om.Machine("Small", ndim=1)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, b.load(u) + 1), name="step")
    small = m.build(8, "cyclic", backend="cpp")
    for number in range(56):  # the analysis remembers a few dozen of its last answers
        sim = build(number)
    before = held()
    for number in range(builds):
        sim = build(number)
    for _ in range(steps):
        small.run("step")
    small.run("step", steps)
    assert sim["u"].mean() == 1 and small["u"][0] == 2 * steps
    grown = {name: count - before[name] for name, count in held().items()}
    print(f"after {builds} builds and {steps} steps, singly and then at once: {grown}")
    # One object, file or array for each build would pass these, even in the shortest run.
    noise = {"objects": 40, "pages": 700, "files": 0, "threads": 0, "mappings": 10}
    return int(any(grown[name] > noise[name] for name in noise))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
