"""Times Orthotope against Numba, JAX, Halide and Devito, or on a GPU against its peers there.

Orthotope runs on a cyclic grid with its default schedule. The peers get padded arrays, do no
boundary work, and run the best of a few tunings. Each result is checked against NumPy first.
"""

import argparse
import json
import sys
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import gpu
import report
from contender import CPU_PEERS, GPU_PEERS, TUNED_ON_GPU, Contender, ContenderError, Setup, serve
from workloads import WORKLOADS, generated, named
from workloads.base import TOLERANCE

import orthotope as om
from orthotope.runtime.toolchain.device import import_cupy


def measure(
    workload: str, peers: list[str], setup: Setup, rounds: int, deadline: float | None
) -> report.Result:
    work = named(workload)
    result, contenders = report.Result(setup.shape(work)), {}
    names = [*setup.ours(work), *(peer for peer in peers if peer in setup.peers(work))]
    alone = [name for name in names if not setup.gpu or name in TUNED_ON_GPU]
    for group in filter(None, [*([x] for x in alone), [x for x in names if x not in alone]]):
        print(f"{workload}: preparing {', '.join(group)}", file=sys.stderr)
        for name, contender in {x: Contender(serve, workload, x, setup) for x in group}.items():
            try:
                result.tunings[name], contenders[name] = contender.tuning(deadline), contender
            except ContenderError as error:
                result.failures[name] = str(error)
    # Taking turns spreads a noisy host's slow spells over everyone.
    for _ in range(rounds):
        for name, contender in contenders.items():
            result.rates.setdefault(name, []).append(contender.rate())
    for contender in contenders.values():
        contender.close()
    return result


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--gpu", action="store_true", help="time the CUDA back end, on larger grids"
    )
    parser.add_argument(
        "--generated", type=int, metavar="SEED", help="24 stencils that are drawn at random"
    )
    choices = f"{', '.join(CPU_PEERS)}; with --gpu, {', '.join(GPU_PEERS)}; all by default"
    parser.add_argument("--peers", nargs="*", metavar="PEER", help=choices)
    parser.add_argument("--small", action="store_true", help="small grids, as a quick check")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="3 by default")
    parser.add_argument("--seconds", type=float, help="for all; a late contender then fails")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every measurement")
    args = parser.parse_args(argv)
    args.workloads += [] if args.generated is None else generated.draw(args.generated)
    if unknown := [x for x in args.workloads if x not in WORKLOADS and not generated.workload(x)]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    known, place = (list(GPU_PEERS), "a GPU") if args.gpu else (list(CPU_PEERS), "the CPU")
    args.peers = known if args.peers is None else args.peers
    if unknown := [name for name in args.peers if name not in known]:
        parser.error(f"there is no peer {unknown[0]!r} on {place}; choose from {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if args.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib")
    if args.chart and args.chart.suffix not in (".svg", ".png", ".pdf"):
        parser.error("--chart takes an .svg, .png or .pdf file")
    for path in filter(None, [args.chart, args.json]):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is not a file in a folder that exists")
    return args


def measure_gpu(setup: Setup, rounds: int) -> gpu.Gpu:
    try:
        import_cupy()
    except om.OrthotopeError as error:
        sys.exit(f"--gpu needs CuPy (the extra bench-gpu) and an NVIDIA GPU, but {error.cause}")
    return gpu.measure(setup, rounds)


def main(argv: list[str] | None = None) -> None:
    args, began = parse(argv), time.monotonic()
    setup = Setup(args.gpu, args.small)
    peers = [peer for peer in args.peers if find_spec(peer)]
    device = measure_gpu(setup, args.rounds) if args.gpu else None
    for peer in args.peers:
        if peer not in peers:
            print(f"{peer} is not installed, so it is skipped")
    names = args.workloads or WORKLOADS
    results = {}
    for done, name in enumerate(names):
        # This one's timings, and each workload that is still to come, keep a share of the time.
        kept = (0.15 + 0.5 * (len(names) - done - 1)) / len(names)
        deadline = args.seconds and began + args.seconds * (1 - kept)
        results[name] = measure(name, peers, setup, args.rounds, deadline)

    hardware = device.name if device else report.hardware()
    tolerances = ", ".join(f"{limit:g} in {dtype}" for dtype, limit in TOLERANCE.items())
    print(f"\n{hardware}; the median of {args.rounds} round(s)")
    print(f"checked against NumPy, to a relative error of {tolerances}\n")
    print(report.table(results, peers))
    if device:
        for name, result in results.items():
            result.copy_bound = device.copy_bound(named(name))
        print(f"\n{report.bounds_table(results, peers)}\n\n{device.summary()}")
    if args.json:
        workloads = {name: asdict(result) for name, result in results.items()}
        record = {"hardware": hardware, "unit": "Mcell/s", "workloads": workloads}
        if device:
            record["gpu"] = asdict(device)
        args.json.write_text(json.dumps(record, indent=2) + "\n")
    if args.chart:
        report.draw(results, args.chart, hardware)
    failures = [
        f"FAILED: {workload}, {name}: {why}"
        for workload, result in results.items()
        for name, why in result.failures.items()
    ]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
