"""What explain() says, and the forms that it prints."""

import re

import numpy as np

import orthotope as om


def test_explain_lists_each_dependence_with_its_test(unoptimised):
    m = om.Machine("Several", ndim=1)
    u, v, w = m.array("u"), m.array("v"), m.array("w")
    m.kernel(lambda b: b.store(u, b.load(u)[1]), name="shift")
    m.kernel(lambda b: b.store(v, b.load(v)[1], region=np.s_[::2]), name="even")
    m.kernel(lambda b: b.store(w, b.load(w)[5], region=np.s_[:5]), name="head")
    m.kernel(lambda b: b.store(w, om.scan(np.add, b.load(u), 0, axis=0)), name="sum")
    text = re.sub(r" \(test_explain.py:\d+\)", "", m.build(64, om.Fixed(0)).explain())
    assert "u[1] and its write: anti dependence at distance (1), by elimination" in text
    assert "v[1] and its write: no dependence, by the GCD test" in text
    assert "w[5] and its write: no dependence, by Banerjee's test" in text
    assert re.search(r"\[-1\] and its write: flow dependence at distance \(1\).*\n.* none", text)
