"""Random numbers: known answers, the same bits on every back end, and no overlap."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthotope as om
from orthotope.builder.ir.operations import evaluate

pytestmark = pytest.mark.usefixtures("unoptimised")


def drawn(backend, boundary, offset=(0, 0), seed=1, stream=0):
    m = om.Machine("Noise", 2)
    u, words = m.array("u"), [m.scalar(name, "int64") for name in ("seed", "stream")]

    @m.kernel
    def draw(b):
        b.store(u, b.random(3, seed=b.load(words[0]), stream=b.load(words[1]))[offset])

    sim = m.build((50, 40), boundary, backend=backend)
    sim["seed"], sim["stream"] = seed, stream
    sim.run("draw")
    return sim["u"]


def test_all_the_bits_of_a_seed_and_a_stream_count(backend):
    keys = [(1, 0), (1 + 2**32, 0), (1, 2**32), (1 + 2**33, 0), (1, 1), (1 + 2**32, 2**32)]
    numbers = [drawn(backend, "cyclic", seed=seed, stream=stream).ravel() for seed, stream in keys]
    assert abs(np.corrcoef(numbers) - np.eye(len(keys))).max() < 0.1


def test_cells_past_a_wall_have_random_numbers_of_their_own(backend):
    inside = drawn(backend, om.Clamp())
    assert_array_equal(inside, drawn(backend, "cyclic"))
    around = [
        drawn(backend, om.Clamp(), offset) for offset in [(0, 40), (0, -40), (50, 40), (-50, 0)]
    ]
    assert len(np.unique([inside, *around])) == 5 * inside.size
    assert_array_equal(drawn(backend, om.Clamp(), (0, 1))[:, :-1], inside[:, 1:])


@pytest.mark.parametrize(("counter", "key", "words"), [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E)),
    ((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0),
     (0xD16CFE09, 0x94FDCCEB)),
])  # fmt: skip
def test_philox_gives_the_known_answers_of_random123(counter, key, words):
    operands = np.array([*counter, *key], "<u4").view("<u8")
    assert evaluate("philox", *map(np.asarray, operands)) == words[0] | words[1] << 32


def dice():
    m = om.Machine("Dice", 2)
    wide, narrow = m.array("wide", components=3), m.array("narrow", "float32", components=2)
    n = m.scalar("n", "int64")

    @m.kernel
    def roll(b):
        now = b.load(n)
        b.store(wide, [b.random(now, stream=0), b.random(now, stream=1), b.normal(now, stream=2)])
        b.store(
            narrow, [draw(now, stream=3, seed=7, dtype="float32") for draw in (b.random, b.normal)]
        )

    return m


def test_random_numbers_have_the_same_bits_everywhere(backend):
    sims = [dice().build((30, 50), "cyclic", backend=each) for each in ("numpy", backend)]
    for sim in sims:
        sim.run("roll")
    assert sims[1]["wide"][0, 0, 0] == (0xE169C58D_6627E8D5 >> 11) / 2**53
    for name in ("wide", "narrow"):
        assert_array_equal(sims[0][name], sims[1][name])


def test_normal_numbers_are_box_and_mullers():
    sim = dice().build((200, 500), "cyclic", backend="numpy")
    sim["n"] = 5
    sim.run("roll")
    bits = evaluate("philox", np.arange(10**5, dtype="uint64"), *np.uint64([[5], [2 << 32]]))
    radius = np.sqrt(-2 * np.log(((bits >> 24) + 1) / 2**40))
    expected = radius * np.sin(np.pi * (((bits & 0xFFFFFF) + 0.5) / 2**24 - 0.5))
    drawn = sim["wide"].reshape(3, -1)
    assert_allclose(drawn[2], expected, rtol=1e-6)
    for x in (-2, -1, 0, 0.5, 3):
        assert abs((drawn[2] < x).mean() - (1 + math.erf(x / 2**0.5)) / 2) < 0.005
    assert abs(np.corrcoef(drawn) - np.eye(3)).max() < 0.012
