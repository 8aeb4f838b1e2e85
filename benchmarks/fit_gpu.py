"""Fits the constants of the GPU's cost model to the timings in a report of `make check-gpu`.

It needs no GPU. It plans each schedule again, so run it on the code that made the report.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from survey import Case, described, launched
from workloads import WORKLOADS

import orthotope as om
from orthotope.analysis.gpu import costs
from orthotope.analysis.gpu.cost_model import StageModel
from orthotope.analysis.gpu.plan import GpuPlan, plan_for_gpu
from orthotope.analysis.hardware import Gpu
from orthotope.analysis.lowering.choose_layouts import with_layouts
from orthotope.backends import Cuda

FEWEST = 2 * len(costs.FITTED)  # timings
PULL = 0.1  # towards the present constants, which holds those that no timing depends on

Model = Callable[[costs.Costs], float]  # the seconds of a step


def planned(case: Case, gpu: Gpu) -> GpuPlan:
    schedule = om.Schedule(**case.schedule)
    program, grid = (
        WORKLOADS[case.workload].machine()._on_grid(case.shape, case.boundary, None, None)
    )
    grid = with_layouts(program, grid, None, schedule, Cuda.layout_choices)
    return plan_for_gpu(program, grid, gpu, schedule, "fused")


def model_of(plan: GpuPlan, gpu: Gpu) -> Model | None:
    """None if it may spill, since the model only avoids those."""
    steps, stages = launched(plan)
    parts = [
        (StageModel(x, plan.configs[x].thread_tile, gpu, False), plan.configs[x]) for x in stages
    ]
    if any(model.spilled(config) for model, config in parts):
        return None
    return lambda trial: (
        sum(x.seconds(config, plan.grid.extents, trial) for x, config in parts) / steps
    )


def errors(trial: costs.Costs, timed: list[tuple[Model, float]]) -> np.ndarray:
    return np.log([model(trial) / seconds for model, seconds in timed])


def fit(timed: list[tuple[Model, float]]) -> costs.Costs:
    def scaled(changes: np.ndarray) -> costs.Costs:
        return costs.Costs(*(float(x) for x in np.exp(changes) * costs.FITTED))

    def residuals(changes: np.ndarray) -> np.ndarray:
        return np.r_[errors(scaled(changes), timed), PULL * changes]

    best = least_squares(residuals, np.zeros(len(costs.FITTED)), loss="soft_l1", f_scale=0.2).x
    return costs.Costs(*(float(f"{x:.3g}") for x in scaled(best)))


def usable(timings: list[dict[str, Any]], gpu: Gpu) -> list[tuple[Model, float]]:
    found = []
    for each in timings:
        plan = planned(Case(*(each[name] for name in Case._fields)), gpu)
        if each["is_right"] and described(plan) == each["plan"] and (model := model_of(plan, gpu)):
            found.append((model, each["seconds"]))
    return found


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, metavar="FILE", help="a gpu-report.json")
    parser.add_argument("--to", type=Path, default=costs.FILE, help="the package's own by default")
    args = parser.parse_args(argv)
    try:
        survey = json.loads(args.report.read_bytes())["survey"]["data"]
        gpu, timings = Gpu(**survey["gpu"]), survey["timings"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{args.report} has no timings from `make check-gpu`: {error!r}")
    if len(timed := usable(timings, gpu)) < FEWEST:
        parser.error(
            f"only {len(timed)} of {len(timings)} timings are of plans that this code makes and "
            f"that do not spill, and {FEWEST} are needed"
        )

    def spread(trial: costs.Costs, part: list[tuple[Model, float]]) -> float:
        return float(np.sqrt(np.mean(errors(trial, part) ** 2)))

    unseen = timed[::3]
    before = spread(costs.FITTED, unseen)
    after = spread(fit([each for k, each in enumerate(timed) if k % 3]), unseen)
    print(f"{len(timed)} timings from {gpu.name}. On a third of them, left out of a first fit,")
    print(f"the root mean square error goes from {before:.0%} to {after:.0%}.")
    if after >= before:
        print("That is no better, so nothing is changed.")
        return
    record = {"hardware": gpu.name, "costs": fit(timed)._asdict()}
    args.to.write_text(json.dumps(record, indent=2) + "\n")
    print(f"Wrote {args.to}. Run `make test-ptxas` and `make check-gpu` on it.")


if __name__ == "__main__":
    main()
