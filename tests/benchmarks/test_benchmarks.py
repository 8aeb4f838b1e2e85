"""The benchmark's machines compute what their NumPy versions do, and its check can fail."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from tools import ROOT

sys.path.append(str(ROOT / "benchmarks"))

import gpu
import layouts
import places
import races
import report
from contender import MANY, SINGLE, Setup, prepare, seconds_per_step
from workloads import WORKLOADS, generated
from workloads.base import WrongResultError, check, tiled

EVERY = WORKLOADS | {"filter": layouts.FILTER, "redblack": layouts.RED_BLACK}
each_workload = pytest.mark.parametrize("work", EVERY.values(), ids=EVERY)


def tiny(work):
    return work.fields((9, 10, 11)[: len(work.shape)])


@each_workload
def test_the_machine_agrees_with_numpy(work):
    fields = tiny(work)
    sim = work.simulation(fields, backend="numpy")
    sim.run("step", 3)
    check(work.read(sim, list(fields)), work.reference(fields, 3))


@each_workload
def test_the_check_notices_a_missing_step(work):
    with pytest.raises(WrongResultError):
        check(work.reference(tiny(work), 23), work.reference(tiny(work), 24))


@each_workload
def test_the_small_grid_tiles_the_full_ones(work):
    assert not np.remainder([work.shape, work.gpu_shape], work.small).any()


@pytest.mark.parametrize("name", generated.draw(0))
def test_a_generated_stencil_agrees_with_numpy_and_tiles_its_grid(name):
    work = generated.workload(name)
    test_the_machine_agrees_with_numpy(work)
    test_the_small_grid_tiles_the_full_ones(work)


def test_copies_of_a_grid_evolve_as_it_does():
    work, shape = WORKLOADS["life"], (18, 30)
    expected = tiled(work.reference(tiny(work), 5), shape)
    check(work.reference(tiled(tiny(work), shape), 5), expected)


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_the_check_notices_one_wrong_cell(wrong):
    with pytest.raises(WrongResultError):
        check({"u": np.float32([1, wrong, 1])}, {"u": np.ones(3, "float32")})


def test_gpu_contenders_are_checked_timed_and_set_against_a_copy(cuda, monkeypatch):
    for name in ("where", "minimum", "maximum", "sqrt", "exp"):  # the stand-in may lack them
        monkeypatch.setattr(cuda, name, getattr(cuda, name, getattr(np, name)), raising=False)
    work, setup = replace(WORKLOADS["reaction2d"], small=(8, 32)), Setup(gpu=True, small=True)
    result = report.Result(work.small, copy_bound=gpu.Gpu("", 8e9, 0).copy_bound(work))
    for name in (MANY, SINGLE, "cupy"):
        runner = prepare(work, name, setup)
        assert runner.wait.__name__ == "synchronize"
        assert seconds_per_step(runner, 0) > 0
        result.rates[name] = [500]
    row = report.bounds_table({"reaction2d": result}, ["cupy", "torch"]).splitlines()[-1]
    assert row.split() == ["reaction2d", "1000.0", "0.500", "0.500", "0.500", "-"]


def test_a_race_of_layouts_times_the_right_and_fails_the_wrong(unoptimised, capsys):
    race = layouts.races(gpu=False)["redblack"]
    automatic = race.contenders["automatic"]

    def idle(shape):
        return (replace(runner, advance=lambda steps: None) for runner in automatic(shape))

    chosen = {"redblack": replace(race, contenders={"automatic": automatic, "idle": idle})}
    with pytest.raises(SystemExit, match=r"^FAILED: redblack, idle: u is off by"):
        races.main("", chosen, {}, races.measure_together, ["--small", "--rounds", "1"])
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.split()[0] == "automatic"
    assert row.endswith("chose order C, stride 2 (chosen)")


@pytest.mark.parametrize("name", ["faces", "complex", "reach", "particles6"])
def test_the_races_of_places_compute_what_numpy_does(name, unoptimised):
    race = replace(places.RACES[name], shape=places.RACES[name].small)
    for contender in race.contenders.keys() - {"numba"}:
        (runner,) = race.contenders[contender](race.shape)
        races.checked(runner, race, race.expected(race.shape), Setup(False, True))
