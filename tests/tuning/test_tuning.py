"""The tuner: what it tries, what it refuses, and what later builds make of its results.

No test here times anything. The search gets its times from a made-up bench.
"""

import builtins
import dataclasses
import json
import math
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import orthotope as om
from orthotope import knowledge
from orthotope.analysis.semantics.grid import make_grid
from orthotope.build import Options
from orthotope.runtime import progress
from orthotope.tuning import session
from orthotope.tuning.measure import Bench, Task, Trial, WrongResult
from orthotope.tuning.search import Search, beats_default
from orthotope.tuning.search_space import SearchSpace
from orthotope.tuning.worker import Dropped, OutOfTime, Worker

SHAPE = (24, 40)


pytestmark = pytest.mark.usefixtures("unoptimised")


def smoothing(weight=0.25):
    m = om.Machine("Smooth", ndim=2)
    u, other = m.array("u"), m.array("other")

    @m.kernel
    def step(b):
        square = b.load(u) * b.load(u) * weight
        flux = square[1, 0] - square
        b.store(u, b.load(u) + 0.1 * (flux - flux[-1, 0]))

    m.kernel(lambda b: b.store(other, b.load(other)[0, 1] + b.load(u)), name="diagnose")
    return m


# The choices that it searches


def test_a_schedule_names_values_splits_stages_and_lays_out_arrays():
    schedule = om.Schedule(keep="none", buffered=["square"], layout={"u": om.Layout("F")})
    assert om.Schedule(**json.loads(json.dumps(dataclasses.asdict(schedule)))) == schedule
    assert eval(repr(schedule), vars(om)) == schedule
    text = smoothing().build(SHAPE, "cyclic", schedule=schedule).explain()
    assert "keeps square in a ring" in text and "keeps flux" not in text
    assert "order F" in text
    split = om.Schedule(keep="all", inlined=["flux"], split=0)
    text = smoothing().build(SHAPE, "cyclic", schedule=split).explain()
    assert "'square', kept between stages" in text and "flux" not in text


def test_each_kernel_can_have_its_own_schedule():
    schedule = {"step": om.Schedule(tile=(3, 8)), "diagnose": om.Schedule(tile=(5, 16))}
    step, diagnose = (
        smoothing().build(SHAPE, "cyclic", schedule=schedule).explain().split("kernel '")[1:]
    )
    assert "tiles of 3 × 8" in step and "tiles of 5 × 16" in diagnose


@pytest.mark.parametrize(("schedule", "complaint"), [
    (lambda: om.Schedule(buffered=["sqare"]), "did you mean 'square'"),
    (lambda: om.Schedule(buffered="square"), "names"),
    (lambda: om.Schedule(buffered=["flux"], inlined=["flux"]), "both"),
    (lambda: om.Schedule(split=-1), "split"),
    (lambda: om.Schedule(layout={"u": "F"}), "om.Layout"),
    (lambda: om.Schedule(layout={"v": om.Layout()}), "no static 'v'"),
    (lambda: {"stpe": om.Schedule()}, "did you mean 'step'"),
])  # fmt: skip
def test_a_bad_choice_is_refused(schedule, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint):
        smoothing().build(SHAPE, "cyclic", backend="numpy", schedule=schedule())


@pytest.mark.parametrize("backend", ["cpp", "cuda"])
def test_the_search_reaches_every_choice_and_makes_only_valid_schedules(backend):
    m = smoothing()
    program = m._program()
    grid, chance = make_grid(program, SHAPE, "cyclic", None), random.Random(0)
    space = SearchSpace(program.routines[0], grid, program.statics, backend, 24, chance)
    chosen = om.Schedule(
        tile=(4, 8), steps_per_pass=2, block=(1, 32) if backend == "cuda" else None
    )
    population = [om.Schedule()]
    for _ in range(300):
        one, other = chance.choices(population, k=2)
        population += [space.mutated(one, chosen), space.crossed(one, other)]
    expected = {"tile", "steps_per_pass", "keep", "buffered", "inlined", "split", "layout", "order"}
    expected |= {"in_place", *(["explicit_vectors"] if backend == "cpp" else ["block", "cells"])}
    assert {name for each in population for name in each.choices()} == expected
    for schedule in population[-20:]:
        m.build(SHAPE, "cyclic", backend="numpy", schedule=schedule)


# The search, on made-up times


class MadeUp:
    """Schedules with 4 steps in a pass take half the time, and some others fail."""

    asked = ()

    def __init__(self, task):
        MadeUp.asked = []

    def start(self, deadline):
        return []

    def seconds(self, schedule):
        if not schedule.in_place:
            raise Dropped("its process ended: Segmentation fault")
        return 0.5 if schedule.steps_per_pass == 4 else 1.0

    def trial(self, schedule, seen, rounds, cutoff, patience, deadline):
        MadeUp.asked.append(schedule)
        time.sleep(0.002)
        return Trial([(self.seconds(schedule), 1.0)] * rounds, om.Schedule(), hash(schedule))

    def stop(self):
        pass


def tuned(monkeypatch, worker=MadeUp, m=None, shape=SHAPE, **options):
    monkeypatch.setattr(session, "Worker", worker)
    return (m or smoothing()).tune("step", shape, "cyclic", seconds=0.8, threads=1, **options)


def test_later_builds_use_the_winner_and_say_so(monkeypatch, capsys):
    assert tuned(monkeypatch).steps_per_pass == 4
    shown = capsys.readouterr().err
    assert "2.00 times the default's speed" in shown and "best 2.00" in shown
    assert "dropped Schedule(" in shown and "Segmentation fault" in shown
    step, diagnose = smoothing().build(SHAPE, "cyclic", threads=1).explain().split("kernel '")[1:]
    assert "4 step(s) per pass" in step and "to 2.00 times the default's speed" in step
    assert "tuned" not in diagnose


def test_a_result_serves_only_its_own_case(monkeypatch):
    tuned(monkeypatch)
    usual = {"shape": SHAPE, "boundary": "cyclic", "threads": 1}
    assert "tuned" not in smoothing(0.3).build(**usual).explain()
    for change in [
        {"shape": (24, 41)},
        {"threads": 2},
        {"layout": om.Layout("F")},
        {"schedule": om.Schedule()},
    ]:
        assert "tuned" not in smoothing().build(**usual | change).explain(), change


def test_a_search_starts_from_the_model_and_from_results_for_similar_cases(monkeypatch):
    winner = tuned(monkeypatch)
    tuned(monkeypatch, m=smoothing(0.3), shape=(48, 40))
    assert MadeUp.asked[:2] == [om.Schedule(), winner]
    tuned(monkeypatch, schedule=om.Schedule(keep="none"))
    assert MadeUp.asked[0] == om.Schedule(keep="none") and winner not in MadeUp.asked[:2]


def test_noise_cannot_win_and_a_winner_that_fades_is_forgotten(monkeypatch):
    class Lucky(MadeUp):
        def seconds(self, schedule):
            return 0.5 if MadeUp.asked.count(schedule) == 1 and schedule.tile else 1.0

    tuned(monkeypatch, schedule=om.Schedule(steps_per_pass=4))
    assert tuned(monkeypatch, Lucky, schedule=om.Schedule()) == om.Schedule()
    assert "speed: Schedule()" in smoothing().build(SHAPE, "cyclic", threads=1).explain()
    assert beats_default([(0.9, 1)] * 6 + [(1.5, 1)])
    assert not beats_default([(0.5, 1)] * 5 + [(1.01, 1)] * 2)
    assert not beats_default([(0.99, 1)] * 7)


def test_slow_candidates_leave_time_to_confirm_a_winner(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    class Slow(MadeUp):
        def trial(self, schedule, seen, rounds, cutoff, patience, deadline):
            clock.now += 2 + 4 * rounds
            if clock.now > deadline:
                raise OutOfTime("late")
            return super().trial(schedule, seen, rounds, cutoff, patience, deadline)

    monkeypatch.setattr("orthotope.tuning.search.time", clock)
    search = Search(Slow(None), None, random.Random(0), 100, lambda *_: None)
    search.evolve([om.Schedule(steps_per_pass=n) for n in range(1, 9)])
    assert search.verdict(om.Schedule())[0].steps_per_pass == 4


def test_ctrl_c_keeps_the_results_so_far_and_crowns_none(monkeypatch):
    class Interrupted(MadeUp):
        def seconds(self, schedule):
            if len(MadeUp.asked) == 6:
                raise KeyboardInterrupt
            return 0.5

    with pytest.raises(KeyboardInterrupt):
        tuned(monkeypatch, Interrupted, progress=False)
    assert [each.confirmed for each in knowledge.remembered("Smooth")] == [False] * 5


def test_without_progress_the_dropped_candidates_are_a_warning(monkeypatch):
    with pytest.warns(om.OrthotopeWarning, match="dropped.*Segmentation"):
        tuned(monkeypatch, progress=False)
    with pytest.raises(ValueError, match=r"starting schedule fails.*Segmentation"):
        tuned(monkeypatch, schedule=om.Schedule(in_place=False))


@pytest.mark.parametrize("where", ["terminal", "notebook", "log"])
def test_a_bar_shows_plain_text_on_the_standard_error(where, monkeypatch, capsys):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    if where == "notebook":
        shell = type("ZMQInteractiveShell", (), {})
        monkeypatch.setattr(builtins, "get_ipython", shell, raising=False)
    monkeypatch.setattr(progress, "_DRAW_SECONDS", 0)
    name = "[/b] [red]u[i] :smile: {x}"
    with progress.Bar("", 4, log_seconds=0) as bar:
        bar.update(2, f"{name} midway")
        bar.say(f"{name} news")
        print("result")
        bar.update(4, f"{name} over")
    out, err = capsys.readouterr()
    assert out == "result\n" and err.rstrip(" \n").endswith(f"{name} over")
    assert f"{name} midway" in err and f"{name} news" in err
    assert ("━" in err, "\x1b" in err) == (where != "log", where == "terminal")


def test_a_search_for_single_steps_leaves_the_verdict_for_many(monkeypatch):
    tuned(monkeypatch)
    assert tuned(monkeypatch, steps=1, schedule=om.Schedule()) == om.Schedule()
    assert "for 24 step(s), to 2.00" in smoothing().build(SHAPE, "cyclic", threads=1).explain()


def test_a_remembered_demand_cannot_stop_a_build(monkeypatch):
    tuned(monkeypatch, schedule=om.Schedule(steps_per_pass=4, parallel=(0,), in_place=["other"]))
    m = smoothing()
    m.kernel(lambda b: b.store(m.array("sums"), om.scan(np.add, b.index(0), 0, axis=0)), name="add")
    assert "to 2.00" in m.build(SHAPE, "cyclic", threads=1).explain()


def test_a_winner_that_cannot_be_saved_is_still_returned(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ORTHOTOPE_KNOWLEDGE", str(tmp_path / "file"))
    with pytest.warns(om.OrthotopeWarning, match="not remembered"):
        assert tuned(monkeypatch).steps_per_pass == 4


def test_stored_results_keep_matching_their_kernel(monkeypatch):
    """A change to this digest would orphan what users have tuned."""
    tuned(monkeypatch)
    assert knowledge.remembered("Smooth")[0].fingerprint == "f5a84be1d184c10b"


# The real bench


def task(folder, backend="cpp", m=None):
    m = m or smoothing()
    program = m._program()
    session._save_start(m.build(SHAPE, "cyclic", backend="numpy"), None, folder)
    grid, options = (
        make_grid(program, SHAPE, "cyclic", None),
        Options(backend, "fused", None, 1, None, None),
    )
    return Task(program, grid, options, program.routines[0], 8, folder, 10, os.getpid())


def test_a_candidate_is_timed_only_if_it_is_right_and_new(backend, tmp_path, monkeypatch):
    if backend == "numpy":
        with pytest.raises(om.OrthotopeError, match="back end to tune"):
            smoothing().tune("step", SHAPE, "cyclic", seconds=1, backend=backend)
        return
    bench = Bench(task(tmp_path, backend))
    trial = bench.trial(om.Schedule(), set(), 2, 99)
    assert len(trial.pairs) == 2 and trial.chosen.steps_per_pass
    assert bench.trial(om.Schedule(inlined=["step:0"]), {trial.identity}, 2, 99).pairs == []
    build = bench._build

    def faulty(schedule):
        sim = build(schedule)
        run = sim.run
        sim.run = lambda kernel, steps: run(kernel, min(steps, 7))
        return sim

    monkeypatch.setattr(bench, "_build", faulty)
    with pytest.raises(WrongResult, match="'u' is wrong after 8"):
        bench.trial(om.Schedule(), set(), 2, 99)


def test_a_sure_loser_is_timed_on_single_steps(tmp_path, monkeypatch):
    bench, runs = Bench(task(tmp_path)), []
    run = bench._run

    def slowed(sim, steps, repeats=1):
        runs.append(steps)
        run(sim, steps)
        return 0.1 if sim is bench.default else 5.0

    monkeypatch.setattr(bench, "_run", slowed)
    assert bench.trial(om.Schedule(tile=(1, 1)), set(), 3, 99).ratio == 50
    assert max(runs) == 5 < bench.task.steps


def test_a_candidate_that_skips_a_small_change_is_wrong(tmp_path):
    m = smoothing(weight=1e-7)
    m.array("unused", "float32")
    bench = Bench(task(tmp_path, m=m))
    idle = bench._build(om.Schedule())
    idle.run = lambda *_: None
    with pytest.raises(WrongResult):
        bench._check(idle)
    (tmp_path / "steps").unlink()
    assert Bench(task(tmp_path, m=smoothing(weight=0))).doubts() == ["barely changes the state"]


FICKLE = """#!/bin/sh
case "$(cat {mode})" in
  fail) echo "error: no" >&2; exit 1;;
  crash) kill -SEGV $PPID;;
  hang) echo $$ > {mode}.pid; sleep 100;;
esac
exec {compiler} "$@"
"""


def test_a_failure_a_crash_and_a_hang_each_cost_one_candidate(tmp_path, monkeypatch):
    mode, script = tmp_path / "mode", tmp_path / "cxx"
    script.write_text(FICKLE.format(mode=mode, compiler=os.environ.get("CXX", "g++")))
    script.chmod(0o755)
    mode.write_text("")
    monkeypatch.setenv("CXX", str(script))
    worker, deadline = Worker(task(tmp_path)), time.monotonic() + 300
    try:
        for trouble, reason in [
            ("fail", "built nothing"),
            ("crash", "Segm"),
            ("hang", "not ended"),
        ]:
            assert worker.trial(om.Schedule(), set(), 1, 99, 300, deadline).pairs
            mode.write_text(trouble)
            with pytest.raises(Dropped, match=reason):
                worker.trial(om.Schedule(keep="all"), set(), 1, 99, 2, deadline)
            mode.write_text("")
    finally:
        worker.stop()
    status = Path(f"/proc/{Path(f'{mode}.pid').read_text().strip()}/stat")
    assert not status.exists() or " Z " in status.read_text()


def test_a_real_search_gives_a_schedule_that_builds_and_is_right():
    m, data = smoothing(), np.random.default_rng(0).random(SHAPE)
    schedule = m.tune(
        "step", SHAPE, "cyclic", seconds=6, state={"u": data}, math="strict", threads=1
    )
    results = []
    for backend in ("numpy", "cpp"):
        sim = m.build(SHAPE, "cyclic", backend=backend, math="strict", schedule=schedule)
        sim["u"] = data
        sim.run("step", 9)
        results.append(sim["u"])
    assert_array_equal(*results)


@pytest.mark.parametrize(("options", "complaint"), [
    ({"seconds": 0}, "seconds"),
    ({"seconds": "5"}, "seconds"),
    ({"seconds": 5, "steps": 0}, "steps"),
    ({"seconds": 5, "state": 3}, "state cannot be"),
    ({"seconds": 5, "state": {"v": 1}}, "no static 'v'"),
])  # fmt: skip
def test_bad_arguments_are_refused_at_once(options, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint):
        smoothing().tune("step", SHAPE, "cyclic", progress=False, **options)


# Facts that shape the code


def describe(turtle):
    folder = Path(os.environ["ORTHOTOPE_KNOWLEDGE"])
    folder.mkdir(exist_ok=True)
    (folder / "mine.ttl").write_text(f"@prefix om: <urn:orthotope:vocabulary#> .\n{turtle}")


def test_the_size_of_a_cache_in_a_file_changes_the_tiles(tmp_path):
    def tile(size):
        describe(f"""<#cpu> a om:CPU ; om:name "Mine" ; om:cores 4 ;
            om:hasPart [ a om:Cache ; om:level 2 ; om:size {size} ] .""")
        folder = smoothing().export(tmp_path / "out", (16384, 16384), "cyclic", target="mine")
        runs = re.search(r"Run run{(.*?);", (folder / "Smooth.cpp").read_text(), re.DOTALL)
        steps, sides = re.findall(r"{\d+, \d+, (\d+),.*{(.*?)}", runs[1])[-1]
        return int(steps) * math.prod(int(n) for n in sides.replace("whole", "16384").split(", "))

    assert tile(2**17) < tile(2**22)


def test_an_export_is_planned_for_a_gpu_that_is_not_here(tmp_path):
    m = om.Machine("Costly", ndim=2)
    u = m.array("u")
    m.kernel(lambda b: b.store(u, om.sqrt(b.load(u)[1, 0] + b.load(u)[0, 1])), name="step")
    sources = [
        (m.export(tmp_path, (8192, 8192), "cyclic", target=name) / "Costly.cu").read_text()
        for name in ("H100", "RTX 4090")
    ]
    # Where float64 is slow, memory is not the limit.
    assert ["step_times" in source for source in sources] == [True, False]
    with pytest.raises(om.OrthotopeError, match="not a CPU"):
        m.export(tmp_path, (8, 8), "cyclic", target="H100", language="cpp")


def test_arrays_that_may_alias_lose_restrict_and_the_read_only_path(tmp_path):
    def parameters():
        m = om.Machine("Sum", ndim=1)
        a, b, c = m.array("a"), m.array("b"), m.array("c", "int32")
        m.kernel(lambda builder: builder.store(a, builder.load(b) + builder.load(c)), name="add")
        source = (m.export(tmp_path / "out", 64, "cyclic", language="cuda") / "Sum.cu").read_text()
        return {name for name in "abc" if re.search(rf"__restrict__\s+{name}_data", source)}

    assert parameters() == {"a", "b", "c"}
    describe("""[] a om:Machine ; om:name "Sum" ; om:hasStatic <#a>, <#b> .
        <#a> om:name "a" ; om:mayAlias <#b> . <#b> om:name "b" .""")
    assert parameters() == {"c"}


def test_a_warm_build_of_a_tuned_machine_does_not_import_rdflib(monkeypatch):
    tuned(monkeypatch)
    script = (
        f"import sys; sys.path[:] = {sys.path}; import {__name__} as t\n"
        "assert 'tuned' in t.smoothing().build(t.SHAPE, 'cyclic', threads=1).explain()\n"
        "print('rdflib' in sys.modules)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[-1] == "False\n"
