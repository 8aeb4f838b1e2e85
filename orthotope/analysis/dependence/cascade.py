"""Finds dependences by refining direction vectors, with the cheapest test that settles each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

from . import classical, elimination, isl
from .arguments import instances
from .elimination import Point, System
from .expressions import Affine
from .nests import Statement, pairs, shared_depth, sizes_of
from .problems import Problem
from .results import Dependence, Independence, Report, Test, Values, Witness

_OPPOSITE = {"<": ">", "=": "=", ">": "<", "*": "*"}


class Answer(NamedTuple):
    test: Test
    point: Point | None = None

    @property
    def possible(self) -> bool:
        return self.point is not None or self.test == "maybe"


class Case(NamedTuple):
    """The solutions of a problem that have one direction, from its first site to its second."""

    direction: tuple[str, ...]
    system: System
    answer: Answer

    @property
    def leading(self) -> str:
        return next((sign for sign in self.direction if sign != "="), "=")

    @property
    def order(self) -> int:
        """1 if the first site is the source, and -1 if it is the sink."""
        return -1 if self.leading == ">" else 1


def dependences(nest: Statement | Iterable[Statement], *, exact: bool = True) -> Report:
    """Finds which accesses of a loop nest touch the same element, and returns a `Report`.

    Args:
        nest: The statements, in the order of the program.
        exact: Whether to settle hard cases by integer programming. Those need the extra `isl`;
            stencils do not. With `False`, each is reported as a dependence whose `test` is
            `"maybe"`.
    """
    found: list[Dependence] = []
    independent = []
    for problem in problems(instances(nest, Statement, "a statement")):
        all_cases = list(cases(problem, exact))
        if possible := [case for case in all_cases if case.answer.possible]:
            found += [describe(problem, case, exact) for case in possible]
        else:
            a, b = problem.sites
            test = max((case.answer.test for case in all_cases), key=get_args(Test).index)
            independent.append(Independence(a.access, b.access, (a.statement, b.statement), test))
    return Report(tuple(found), tuple(independent))


def problems(
    nest: Sequence[Statement], times: Sequence[Sequence[Affine]] = ()
) -> Iterator[Problem]:
    sizes = sizes_of(nest, (entry for time in times for entry in time))
    for a, b in pairs(nest):
        yield Problem((a, b), shared_depth(nest[a.statement : b.statement + 1]), sizes, times)


def decide(system: System, exact: bool) -> Answer:
    test: Test = "elimination"
    point = elimination.eliminate(system.rows, system.width)
    if point == "maybe":
        if not exact:
            return Answer("maybe")
        test, point = "isl", isl.sample(system.rows, system.width)
    return Answer(test, None if isinstance(point, str) else system.restored(point))


def cases(problem: Problem, exact: bool) -> Iterator[Case]:
    """Every direction in which the accesses may meet, and those that were ruled out on the way."""
    system = System(problem.width)
    if not classical.divisible(problem, ()):
        yield Case((), system, Answer("gcd"))
        return
    box = classical.box_of(problem)
    if not classical.within_reach(problem, box, ()):
        yield Case((), system, Answer("banerjee"))
        return
    system = system.where([*problem.strides.values(), *problem.equations], problem.inequalities)
    itself = problem.sites[0] is problem.sites[1]
    pending = [Case((), system, decide(system, exact=False))]
    while pending:
        case = pending.pop()
        if itself and case.leading == ">":
            continue  # the mirror image of another case
        if not case.answer.possible:
            yield case
        elif len(case.direction) < problem.depth:
            pending += reversed(_refined(problem, box, case))
        elif itself and case.leading == "=":
            yield case._replace(answer=Answer("elimination"))  # one write, not two
        elif case.answer.test == "maybe" and exact:
            yield case._replace(answer=decide(case.system, exact))
        else:
            yield case


def describe(problem: Problem, case: Case, exact: bool) -> Dependence:
    source, sink = problem.sites[:: case.order]
    direction, distance = [], []
    for loop, sign, (x, y) in zip(source.loops, case.direction, problem.shared, strict=False):
        gap = _constant_gap(case, x, y, exact)
        sign = sign if gap is None else _sign(gap)
        direction.append(sign if case.order > 0 else _OPPOSITE[sign])
        distance.append(gap and gap * case.order * (1 if loop.step > 0 else -1))
    return Dependence(
        "anti" if not source.writes else "output" if sink.writes else "flow",
        source.access,
        sink.access,
        (source.statement, sink.statement),
        tuple(direction),
        tuple(distance),
        witness(problem, case, case.answer.point),
        case.answer.test,
    )


def witness(problem: Problem, case: Case, point: Point | None) -> Witness | None:
    if point is None:
        return None
    values: list[Values] = [
        tuple((loop.name, point[n]) for loop, n in indices.items())
        for indices in problem.indices[:: case.order]
    ]
    return Witness(tuple((size.name, point[n]) for size, n in problem.sizes.items()), *values)


def _refined(problem: Problem, box: classical.Box | None, case: Case) -> list[Case]:
    """Splits a case by its direction in the next loop."""
    x, y = problem.shared[len(case.direction)]
    gap = case.system.constant({y: 1, x: -1})
    if gap is not None:
        return [Case((*case.direction, _sign(gap)), case.system, case.answer)]
    if case.leading != "=" and not any(e.get(x) or e.get(y) for e in problem.equations):
        # Splitting by loops that no subscript ties would give 3^depth cases, and tell nothing.
        return [Case((*case.direction, "*"), case.system, case.answer)]
    parts = []
    point = case.answer.point
    for sign, system in (
        ("<", case.system.where(nonnegative=[{0: -1, y: 1, x: -1}])),
        ("=", case.system.where(zero=[{y: 1, x: -1}])),
        (">", case.system.where(nonnegative=[{0: -1, x: 1, y: -1}])),
    ):
        direction = (*case.direction, sign)
        if point is not None and _sign(point[y] - point[x]) == sign:
            answer = case.answer
        elif not classical.divisible(problem, direction):
            answer = Answer("gcd")
        elif not classical.within_reach(problem, box, direction):
            answer = Answer("banerjee")
        else:
            answer = decide(system, exact=False)
        parts.append(Case(direction, system, answer))
    return parts


def _constant_gap(case: Case, x: int, y: int, exact: bool) -> int | None:
    """y - x, if it is the same in every solution."""
    gap, point = case.system.constant({y: 1, x: -1}), case.answer.point
    if gap is not None or point is None:
        return gap
    gap = point[y] - point[x]
    others = {0: -gap - 1, y: 1, x: -1}, {0: gap - 1, y: -1, x: 1}
    varies = any(decide(case.system.where(nonnegative=[f]), exact).possible for f in others)
    return None if varies else gap


def _sign(gap: int) -> str:
    return "<" if gap > 0 else ">" if gap < 0 else "="
