"""What is too large, or cannot be held, is refused at once."""

import itertools

import pytest
from helpers.processes import build, scaler

import orthotope as om
from orthotope import limits
from orthotope.runtime.toolchain import host


def test_limits_say_how_much_was_asked_for(monkeypatch):
    m = om.Machine("Large", 1)
    u = m.array("u")
    with pytest.raises(ValueError, match="1,000,000,000 components, and the limit is 65,536"):
        m.array("q", components=10**9)
    routine = m.kernel(lambda b: b.store(u, b.load(u)[20_000][20_000]), name="far")
    with pytest.raises(ValueError, match=r"reaches 40,000 cells .* the limit is 32,768"):
        m.build(8, om.Clamp())
    m.build(8, "cyclic", backend="numpy")
    with pytest.raises(ValueError, match="131,072 calls, and the limit is 100,000"):
        for depth in range(60):
            routine = m.sequence(f"twice{depth}", routine, routine)
    monkeypatch.setattr(limits, "OPERATIONS", 100)
    with pytest.raises(ValueError, match="has 101 operations or more, and the limit is 100"):
        m.kernel(lambda b: b.store(u, sum(itertools.repeat(b.load(u)))), name="endless")


def test_what_would_take_too_long_or_too_much_memory_is_refused():
    m = om.Machine("Large", 3)
    u, q = m.array("u"), m.array("q", components=5000)
    routine = m.kernel(lambda b: b.store(q, b.load(q) / sum(b.load(q))), name="share")
    with pytest.raises(ValueError, match="nested 1,201 deep, and the limit is 1,200"):
        for depth in range(3000):
            routine = m.sequence(f"around{depth}", routine)
    with pytest.raises(ValueError, match="5,000 must be unrolled, and the limit is"):
        m.build((1, 1, 1), "cyclic", backend="cpp")
    sim = m.build((1, 1, 1), "cyclic", backend="numpy")
    sim["q"] = 3
    sim.run(routine)
    assert (sim["q"] == 1 / 5000).all()
    m.kernel(lambda b: b.store(u, (t := b.load(u)) + t[(30_000,) * 3]), name="far")
    with pytest.raises(ValueError, match="cells past the ends for this value, and the limit is"):
        m.build((4, 4, 4), om.Mirror("face"), backend="numpy")


@pytest.mark.parametrize("name", ["a\0b", "\x1b[31m", "\ud800", "\uffff"])
def test_a_name_that_no_file_can_hold_is_refused_at_the_declaration(name):
    m = om.Machine("Named", 1)
    for declare in [
        lambda: om.Machine(name, 1),
        lambda: m.array(name),
        lambda: m.array("q", components=[name]),
        lambda: m.kernel(lambda b: None, name=name),
        lambda: m.kernel(lambda b: b.name(1, name), name="step"),
    ]:
        with pytest.raises(ValueError, match="files and pictures cannot") as caught:
            declare()
        str(caught.value).encode()


@pytest.mark.parametrize(("backend", "needed"), [("numpy", "4 GiB"), ("cpp", "2 GiB")])
def test_a_state_past_a_containers_memory_is_refused_at_once(
    backend, needed, tmp_path, monkeypatch
):
    """On the CPU, the spare array is what does not fit."""
    files = {
        "proc/meminfo": f"MemAvailable: {2**26} kB",
        "proc/self/cgroup": "0::/job",
        "sys/fs/cgroup/job/memory.max": 2**31,
        "sys/fs/cgroup/job/memory.current": 2**30,
        "sys/fs/cgroup/job/memory.stat": f"active_file {2**28}\ninactive_file {2**28}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    build()  # so that the real processor is known
    monkeypatch.setattr(host, "_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=f"at least {needed}: 1.5 GiB is available"):
        scaler().build(2**29 if backend == "numpy" else 2**27, "cyclic", backend=backend)
