"""`orthotope run`."""

from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Annotated

import typer

from ..builder.ir.program import Routine, stored_by
from ..builder.ir.statics import Static, as_flag
from ..errors import FileInTheWayError, WrongValueError
from . import options, spelling
from .checkpoint import Checkpoint
from .job import joined
from .options import BUILDING, RUNNING, WRITING, Texts, option
from .outputs import Picture, Snapshots, check_destinations, reserved
from .problem import Problem
from .progress import showing_progress
from .reports import say
from .start import Start
from .stepping import Stepper, noting_signals

Check = Annotated[
    bool, option("--check", "", "Stop at the first bad number, and name its line. Slow.", BUILDING)
]
Steps = Annotated[str | None, option("--steps", "N", "The steps in all: 1000, 1e6.", RUNNING)]
Until = Annotated[
    str | None, option("--until", "SCALAR", "Stop when a step leaves this bool true.", RUNNING)
]
Series = Annotated[
    Path | None, option("--series", "FILE", "Snapshots, in NetCDF or .zarr.", WRITING)
]
Record = Annotated[
    Texts, option("--record", "NAME", "What a snapshot holds, if not all. Repeatable.", WRITING)
]
Pictures = Annotated[
    Texts,
    option("--picture", "ARRAY=FILE", "A picture, such as u=u-{step}.png. Repeatable.", WRITING),
]
Every = Annotated[
    str | None,
    option("--every", "N", "The steps between outputs, besides the first and the last.", WRITING),
]
CheckpointFile = Annotated[
    Path | None,
    option("--checkpoint", "FILE", "The whole state, also saved on Ctrl-C and SIGTERM.", WRITING),
]
CheckpointEvery = Annotated[
    str | None,
    option("--checkpoint-every", "N", "The steps between checkpoints, if not --every.", WRITING),
]
Resume = Annotated[
    bool, option("--resume", "", "Go on from the checkpoint, if there is one.", WRITING)
]
AcceptEdits = Annotated[
    bool, option("--accept-edits", "", "Resume even if the kernels have been edited.", WRITING)
]
Overwrite = Annotated[
    bool, option("--overwrite", "", "Let a new run replace an old series and checkpoint.", WRITING)
]
AllowNan = Annotated[
    bool, option("--allow-nan", "", "Go on even if the state stops being finite.", RUNNING)
]
NoMpi = Annotated[
    bool, option("--no-mpi", "", "Run alone, even if mpiexec or srun has started others.", RUNNING)
]


def run(
    file: options.File,
    shape: options.Shape,
    boundary: options.Boundary,
    machine: options.MachineName = None,
    domain: options.Domain = None,
    overrides: options.Overrides = None,
    sizes: options.Sizes = None,
    backend: options.Backend = "auto",
    math: options.Math = "fused",
    threads: options.Threads = None,
    check: Check = False,
    values: options.Values = None,
    setup: options.Setup = None,
    kernels: options.Kernels = None,
    steps: Steps = None,
    until: Until = None,
    allow_nan: AllowNan = False,
    no_mpi: NoMpi = False,
    series: Series = None,
    record: Record = None,
    picture: Pictures = None,
    every: Every = None,
    checkpoint: CheckpointFile = None,
    checkpoint_every: CheckpointEvery = None,
    resume: Resume = False,
    accept_edits: AcceptEdits = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a machine, and print its final scalars. Under mpiexec, the ranks share the grid."""
    with joined(not no_mpi) as (team, comm), ExitStack() as held:
        total, period = spelling.count(steps, "--steps", 0), spelling.count(every, "--every", 1)
        saving_period = spelling.count(checkpoint_every, "--checkpoint-every", 1) or period
        _needs("a run", True, "--steps or --until", steps or until)
        _needs("--record", record, "--series", series)
        _needs(
            "--every", every, "--series, --picture or --checkpoint", series or picture or checkpoint
        )
        _needs("--checkpoint-every", checkpoint_every, "--checkpoint", checkpoint)
        _needs("--resume", resume, "--checkpoint", checkpoint)
        _needs("--accept-edits", accept_edits, "--resume", resume)
        series, checkpoint = (path and path.expanduser() for path in (series, checkpoint))

        problem = Problem(file, machine, shape, boundary, overrides, sizes, domain)
        start, routine = Start(problem, values, setup), problem.step(kernels)
        flag = None if until is None else _flag(problem, until, routine)
        recorded = spelling.names_among(record or (), problem.statics, "static")
        pictures = [Picture(problem, text) for text in picture or ()]
        outputs = [path for path in (checkpoint, series, *(x.path for x in pictures)) if path]
        team.lead(lambda: check_destinations(outputs, [file, *start.files]))
        team.lead(lambda: held.enter_context(reserved(outputs)))
        saved = Checkpoint(checkpoint, problem, start, routine) if checkpoint else None
        earlier = team.shared(
            team.lead(
                lambda: saved.earlier_step(resume, overwrite, accept_edits) if saved else None
            )
        )
        if resume:
            team.lead(lambda: _check_resumable(earlier, total, None if overwrite else series))

        sim = problem.machine.build(
            **problem.grid, backend=backend, math=math, threads=threads, comm=comm, check=check
        )
        if saved and earlier is not None:
            sim.restore(saved.path)
            team.lead(lambda: say(f"Resuming from step {earlier}."))
        else:
            start.apply(sim)
        snapshots = (
            Snapshots(sim, series, recorded, routine, earlier, overwrite) if series else None
        )
        stepper = Stepper(sim, routine, earlier or 0, total, flag)
        watch = None if allow_nan else sim._watch(sim._routine(routine), stepper.step)

        def is_due(period: int | None) -> bool:
            return stepper.finished or (stepper.step % period if period else stepper.step) == 0

        with noting_signals() as heard, showing_progress(stepper, prod(sim.shape), team) as update:
            while True:
                stopping = team.most(heard[0] if heard else 0)
                if watch:  # before anything is written
                    is_seen = stopping or is_due(period) or is_due(saving_period)
                    (watch.check if is_seen else watch.glance)(stepper.step)
                for each in pictures if is_due(period) else ():
                    each.draw(sim, stepper.step)
                # A run that resumes from this checkpoint writes the snapshot below, or replaces it.
                if saved and stepper.step != earlier and (stopping or is_due(saving_period)):
                    saved.save(sim, stepper.step)
                if snapshots and is_due(period):
                    snapshots.append(stepper.step)
                if stopping or stepper.finished:
                    break
                stepper.advance(
                    [each for each in (period, saving_period, watch and watch.settles_at) if each]
                )
                update()

        if not stepper.finished:
            advice = (
                "Add --resume to go on." if saved else "Without --checkpoint, the state is lost."
            )
            team.lead(lambda: say(f"Interrupted after step {stepper.step}. {advice}"))
            raise typer.Exit(128 + stopping)
        for name, static in problem.statics.items():
            if static.is_scalar and not team.rank:
                print(f"{name} = {str(sim[name]).lower()}")


def _needs(what: str, given: object, other: str, present: object) -> None:
    if given and not present:
        raise WrongValueError(f"{what} needs {other}.", f"add {other}.")


def _flag(problem: Problem, until: str, routine: Routine) -> Static:
    flag = as_flag(problem.statics[spelling.name_among(until, problem.statics, "scalar")])
    if flag not in stored_by(routine):
        raise WrongValueError(
            f"{routine.name!r} never stores {flag.name!r}, so --until would wait in vain.",
            "add the kernel that does with --kernel.",
        )
    return flag


def _check_resumable(earlier: int | None, total: int | None, series: Path | None) -> None:
    if earlier is None and series and series.exists():
        raise FileInTheWayError(
            f"there is no checkpoint to resume from, although the series {series} exists.",
            "check the checkpoint's path, or leave out --resume to start again.",
        )
    if earlier is None:
        say("There is no checkpoint yet, so the run starts at step 0.")
    elif total is not None and earlier > total:
        raise WrongValueError(
            f"the checkpoint is at step {earlier}, which is past --steps {total}.",
            "--steps counts from the start of the first run.",
        )
