"""A checkpoint that knows its step, and the options that defined its run."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path

from ..analysis.semantics.domain import parse_domain
from ..builder.ir.boundaries import Formula, rules_in
from ..builder.ir.fingerprint import fingerprint
from ..builder.ir.program import Routine
from ..builder.tracing import boundary_for
from ..errors import BadFileError, FileInTheWayError, WrongValueError
from ..runtime.files import reading, writing
from ..simulation import Simulation
from .problem import Problem
from .start import Start

_ONLY_AT_THE_START = ("--set", "--setup")


class Checkpoint:
    def __init__(self, path: Path, problem: Problem, start: Start, routine: Routine) -> None:
        self.path = path
        owner = routine.owner
        rulers = parse_domain(problem.domain, owner, problem.shape) if problem.domain else ()
        self._options = {
            "--boundary": [_spelled(problem.boundary)],
            "--domain": [f"{owner.axes[k]}={x.start}:{x.end}" for k, x in enumerate(rulers) if x],
            "--override": sorted(
                f"{key}={_spelled(rules)}" for key, rules in problem.overrides.items()
            ),
            "--kernel": [routine.name],
            "--set": sorted(f"{part}={text}" for part, text in start.values),
            "--setup": start.setup,
        }
        self._code = {"--kernel": fingerprint([routine])}
        boundaries = [
            problem.boundary,
            *(problem.overrides[x] for x in sorted(problem.overrides, key=str)),
        ]
        rules = (rule for each in boundaries for rule in rules_in(boundary_for(owner, each)))
        amounts = (x for rule in rules for x in getattr(rule, "amounts", ()))
        if formulas := [x.node for x in amounts if isinstance(x, Formula)]:
            self._code["--boundary"] = fingerprint(formulas)
        if start.setup:
            self._code["--setup"] = fingerprint(problem.routines[name] for name in start.setup)

    def earlier_step(self, resume: bool, overwrite: bool, accept_edits: bool) -> int | None:
        """Where the run that wrote the file had got to, or None if this one starts anew."""
        if not self.path.exists() or (overwrite and not resume):
            return None
        if not resume:
            raise FileInTheWayError(
                f"the checkpoint {self.path} exists, and a new run would overwrite it.",
                "pass --resume to go on from it, or --overwrite to start again.",
            )
        notes = reading.notes(self.path)
        if "run_step" not in notes:
            raise BadFileError(
                f"{self.path} is not a checkpoint of `orthotope run`, so its step is unknown.",
                f"name another, and take arrays from this one with --set NAME={self.path}.",
            )
        earlier = json.loads(notes["run_options"])
        for option, ours in self._options.items():
            if ours != earlier.setdefault(option, []) and (
                ours or option not in _ONLY_AT_THE_START
            ):
                was, now = ("; ".join(each) or "none" for each in (earlier[option], ours))
                raise WrongValueError(
                    f"{self.path} is from a run whose {option} was {was}, not {now}.",
                    "resume with the same options, or start a new run with another checkpoint.",
                )
        code = json.loads(notes.get("run_code", "{}"))
        for option, digest in self._code.items():
            if code.get(option, digest) != digest and not accept_edits:
                raise WrongValueError(
                    f"what {option} {', '.join(earlier[option])} computes, or a static's initial "
                    f"value, has been edited since {self.path} was written.",
                    "undo the edit, or add --accept-edits to go on from the checkpoint's state, "
                    "in which a new initial value has no part.",
                )
        self._options, self._code = earlier, code | self._code
        return int(notes["run_step"])

    def save(self, sim: Simulation, step: int) -> None:
        options, code = json.dumps(self._options), json.dumps(self._code)
        notes = {"run_step": step, "run_options": options, "run_code": code}
        writing.save(sim._state, self.path, notes, overwrite=True)


def _spelled(rules: Iterable[object]) -> str:
    """Checkpoints hold this text, so it must never change. 1.0 is the same as 1."""
    return re.sub(r"(?<=\d)\.0\)", ")", ", ".join(map(str, rules)))
