"""fuse_scans: which stages go through a tile of columns together."""

import orthotope as om


def test_other_stores_do_not_come_between_a_solves_sweeps():
    m = om.Machine("Crowded", 2)
    arrays = m.array("u"), m.array("q", components=100), m.array("v", "float32")
    profile = m.array("profile", axes=(0,))

    @m.kernel
    def step(b):
        b.store(profile, b.load(profile) + 1)
        for array in arrays:
            b.store(array, om.solve_tridiagonal(1, 4, 1, b.load(array), axis=0))

    text = m.build((8, 8), "open").explain()
    assert text.count("axis 0: forward, back\n") == 2 and "spare" not in text
