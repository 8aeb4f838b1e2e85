"""Races, in which a few contenders compute the same thing, and their command line."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from statistics import median

import gpu
import report
from contender import Contender, ContenderError, Setup, seconds_per_step
from run import measure_gpu
from workloads.base import Fields, Runner, Shape, WrongResultError, check, tiled

import orthotope as om

Tunings = Callable[[Shape], Iterator[Runner]]


@dataclass(frozen=True)
class Race:
    title: str
    shape: Shape
    small: Shape
    expected: Callable[[Shape], Fields]  # in one patch, after `steps`
    contenders: dict[str, Tunings]  # the first is set against the fastest of the rest
    moved_bytes: int | None = None  # for each cell, if a copy sets a bound
    steps: int = 1  # before the check


def serve(pipe: Connection, race: Race, name: str, setup: Setup) -> None:
    best = prepare(race, name, setup)
    pipe.send(best.label)
    try:
        while pipe.recv():
            pipe.send(math.prod(race.shape) / seconds_per_step(best, setup.duration) / 1e6)
    except EOFError:
        return


def prepare(race: Race, name: str, setup: Setup) -> Runner:
    """The fastest of a contender's tunings. Raises if any of them disagrees with NumPy."""
    expected = race.expected(race.shape)
    runners = (checked(each, race, expected, setup) for each in race.contenders[name](race.shape))
    return min(runners, key=partial(seconds_per_step, duration=setup.duration / 2))


def checked(runner: Runner, race: Race, expected: Fields, setup: Setup) -> Runner:
    """The runner, ready to be timed. Raises if it disagrees with NumPy."""
    if setup.gpu:
        import cupy

        runner = replace(runner, wait=cupy.cuda.Device().synchronize)
    runner.advance(race.steps)
    got = runner.read()
    for key, patch in expected.items():  # one at a time, to save memory
        check({key: got[key]}, tiled({key: patch}, race.shape))
    return runner


def measure_apart(race: Race, setup: Setup, rounds: int) -> report.Result:
    """Gives each contender a process, where no other library's threads can disturb it."""
    result, racers = report.Result(race.shape), {}
    for name in race.contenders:
        if not find_spec(library := name.split()[0]):
            print(f"{library} is not installed, so {name} is skipped")
            continue
        print(f"{race.title}: preparing {name}", file=sys.stderr)
        try:
            racer = Contender(serve, race, name, setup)
            result.tunings[name], racers[name] = racer.tuning(), racer
        except ContenderError as error:
            result.failures[name] = str(error)
    # Taking turns spreads a noisy host's slow spells over everyone.
    for _ in range(rounds):
        for name, racer in racers.items():
            result.rates.setdefault(name, []).append(racer.rate())
    for racer in racers.values():
        racer.close()
    return result


def measure_together(race: Race, setup: Setup, rounds: int) -> report.Result:
    """Keeps all contenders in this process. They must be of one library, with one tuning each."""

    def build(name: str) -> Runner:
        (runner,) = race.contenders[name](race.shape)
        return runner

    print(f"{race.title}: preparing {', '.join(race.contenders)}", file=sys.stderr)
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # compilers and copies release the GIL
        built = {name: pool.submit(build, name) for name in race.contenders}
        expected = race.expected(race.shape)
    result, runners = report.Result(race.shape), {}
    for name, future in built.items():
        try:
            runners[name] = checked(future.result(), race, expected, setup)
        except (WrongResultError, om.OrthotopeError) as error:
            result.failures[name] = str(error)
    duration = setup.duration / 10 if setup.gpu else setup.duration  # a GPU's rate is steady
    for _ in range(rounds):
        for name, runner in runners.items():
            rate = math.prod(race.shape) / seconds_per_step(runner, duration) / 1e6
            result.rates.setdefault(name, []).append(rate)
    result.tunings = {name: runner.label for name, runner in runners.items()}
    return result


def summary(race: Race, result: report.Result, device: gpu.Gpu | None) -> Iterator[str]:
    yield f"{race.title}, {'×'.join(map(str, race.shape))}"
    yield f"  {'':22}{'ms a step':>10}{'Mcell/s':>10}{'slowest':>10}{'fastest':>10}"
    rates = {name: median(each) for name, each in result.rates.items()}
    for name, rate in rates.items():
        time = report.cells([math.prod(race.shape) / rate / 1e3], 4)
        spread = report.cells([rate, min(result.rates[name]), max(result.rates[name])], 2)
        yield f"  {name:22}{time}{spread}  {result.tunings[name]}".rstrip()
    ours, *others = race.contenders
    if ours not in rates:
        return
    if rival := max((name for name in others if name in rates), key=rates.get, default=None):
        yield f"  {ours} runs at {rates[ours] / rates[rival]:.2f} times the speed of {rival}"
    if device and race.moved_bytes:
        copy = device.copy_bytes_per_second
        share = rates[ours] * 1e6 * race.moved_bytes / copy
        yield f"  {ours} reaches {share:.2f} of the bound set by a copy at {copy / 1e9:.0f} GB/s"


def main(
    description: str,
    cpu_races: dict[str, Race],
    gpu_races: dict[str, Race],
    measure: Callable[[Race, Setup, int], report.Result],
    argv: list[str] | None = None,
) -> None:
    parser = argparse.ArgumentParser(description=description)
    choices = f"{', '.join(cpu_races)}; with --gpu, {', '.join(gpu_races)}; all by default"
    parser.add_argument("races", nargs="*", metavar="race", help=choices)
    parser.add_argument("--gpu", action="store_true", help="time the CUDA back end")
    parser.add_argument("--small", action="store_true", help="small grids, as a quick check")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="5 by default")
    args = parser.parse_args(argv)
    races = gpu_races if args.gpu else cpu_races
    if unknown := [name for name in args.races if name not in races]:
        parser.error(f"there is no race {unknown[0]!r}; choose from {', '.join(races)}")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")

    setup, failures = Setup(args.gpu, args.small), []
    device = measure_gpu(setup, args.rounds) if args.gpu else None
    print(f"{device.name if device else report.hardware()}; the median of {args.rounds} round(s)")
    for key in args.races or races:
        race = replace(races[key], shape=races[key].small) if args.small else races[key]
        result = measure(race, setup, args.rounds)
        print("", *summary(race, result, device), sep="\n", flush=True)
        failures += [f"FAILED: {key}, {name}: {why}" for name, why in result.failures.items()]
    if failures:
        sys.exit("\n".join(failures))
