"""Whether a new order of the iterations keeps every dependence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ...errors import OutOfRangeError, WrongValueError
from .arguments import instances, integer, several
from .cascade import cases, decide, describe, problems, witness
from .elimination import System
from .expressions import Affine, affine
from .nests import Statement, check_scope
from .problems import Form, plus
from .results import Reason, Violation


def violation(
    nest: Statement | Iterable[Statement],
    times: Iterable[Iterable[Affine | int]],
    *,
    parallel: int | Iterable[int] = (),
    tiled: Iterable[int] = (),
    exact: bool = True,
) -> Violation | None:
    """Checks a new order of the iterations, and returns a `Violation`, or `None` if it is safe.

    Args:
        times: For each statement, a vector of expressions that says when each iteration runs.
            Iterations run in the lexicographic order of these, and in any order where they are
            equal.
        parallel: The dimensions of those vectors whose iterations run at once.
        tiled: Neighbouring dimensions that may be permuted and cut into tiles of any size.
        nest, exact: As for `dependences`.
    """
    statements = instances(nest, Statement, "a statement")
    vectors = _time_vectors(times, statements)
    length = len(vectors[0]) if vectors else 0
    parallel, band = _dimensions(parallel, length), _dimensions(tiled, length)
    if band and band[-1] - band[0] >= len(band):
        raise WrongValueError(f"the tiled dimensions {band} have a gap.", "make them neighbours.")
    for problem in problems(statements, vectors):
        one_statement = problem.sites[0].statement == problem.sites[1].statement
        for case in cases(problem, exact):
            if not case.answer.possible or (one_statement and case.leading == "="):
                continue  # no order can come between an iteration's reads and its write
            delays = [plus({}, case.order, delay) for delay in problem.delays]
            for reason, dimension, system in _breaches(case.system, delays, parallel, band):
                answer = decide(system, exact)
                if answer.possible:
                    broken = witness(problem, case, answer.point)
                    return Violation(describe(problem, case, exact), broken, reason, dimension)
    return None


def conflict(nest: Statement | Iterable[Statement], *, exact: bool = True) -> Violation | None:
    """Returns a `Violation` if two iterations depend on each other, or `None` if none do.

    If none do, all can run at once. The arguments are as for `dependences`.
    """
    statements = instances(nest, Statement, "a statement")
    return violation(statements, [()] * len(statements), exact=exact)


def _breaches(
    system: System, delays: Sequence[Form], parallel: Sequence[int], band: Sequence[int]
) -> Iterator[tuple[Reason, int | None, System]]:
    """Each way in which a sink could fail to wait for its source."""
    tied = system  # the solutions that no outer dimension has put in order
    for n, delay in enumerate(delays):
        reason: Reason = "parallel" if n in parallel else "tiled" if n in band else "order"
        gap = tied.constant(delay)
        for sign in (-1, 1) if n in parallel else (-1,):
            if gap is None or sign * gap > 0:
                yield reason, n, tied.where(nonnegative=[plus({0: -1}, sign, delay)])
        # A band orders nothing until its end, since any of its dimensions may run outermost.
        if n not in band[:-1]:
            closed = [delays[k] for k in band] if n in band else [delay]
            if any(map(tied.constant, closed)):
                return
            tied = tied.where(zero=closed)
    yield "unordered", None, tied


def _time_vectors(times: object, nest: Sequence[Statement]) -> list[tuple[Affine, ...]]:
    vectors = [tuple(map(affine, several(time))) for time in several(times)]
    if len(vectors) != len(nest) or len(set(map(len, vectors))) > 1:
        raise WrongValueError(
            f"{vectors} cannot be the times of {len(nest)} statement(s).",
            "give one vector for each statement, all of one length, as in [(i, 0), (j, 1)].",
        )
    for vector, statement in zip(vectors, nest, strict=True):
        check_scope(vector, statement.loops, f"the time {vector}")
    return vectors


def _dimensions(values: object, length: int) -> list[int]:
    fix = "give its position in the time vectors, counting from 0."
    numbers = sorted({integer(value, "a dimension", fix) for value in several(values)})
    for number in numbers:
        if not 0 <= number < length:
            raise OutOfRangeError(f"times of length {length} have no dimension {number}.", fix)
    return numbers
