"""Dependence analysis, against known answers and against running every iteration."""

import itertools
import operator
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orthotope import OrthotopeError
from orthotope.analysis.dependence import (
    ANYWHERE,
    Access,
    Loop,
    Size,
    Statement,
    banerjee_test,
    conflict,
    dependences,
    elimination,
    gcd_test,
    violation,
)
from orthotope.errors import Location

n = Size("n")
i, j = Loop("i", 1, n), Loop("j", 1, n)


def u(*subscripts, **options):
    return Access("u", subscripts, **options)


def summary(nest):
    return {(d.kind, "".join(d.direction), d.distance) for d in dependences(nest).dependences}


def test_strides_that_meet():
    i = Loop("i", 1, 6)
    write, read = u(3 * i + 2), u(2 * i + 1)
    assert gcd_test(write, read, i) == banerjee_test(write, read, i) == "maybe"
    (found,) = dependences(Statement(i, write, read)).dependences
    assert (found.kind, found.direction, found.distance) == ("flow", ("<",), (None,))
    assert (*found.witness.source, *found.witness.sink) in [
        (("i", 1), ("i", 2)),
        (("i", 3), ("i", 5)),
    ]


def test_odd_never_meets_even_by_gcd():
    write, read = u(4 * i + 2 * j + 1), u(6 * i + 2 * j + 4)
    assert gcd_test(write, read, (i, j)) == "no"
    assert banerjee_test(write, read, (i, j)) == "maybe"
    (pair,) = dependences(Statement((i, j), write, read)).independences
    assert (pair.first, pair.second, pair.test) == (read, write, "gcd")


def test_a_shift_past_the_end_by_banerjee():
    i = Loop("i", 1, 6)
    assert gcd_test(u(i + 5), u(i), i) == "maybe"
    assert banerjee_test(u(i + 5), u(i), i) == "no"
    report = dependences(Statement(i, u(i + 5), u(i)))
    assert not report.dependences
    assert report.independences[0].test == "banerjee"


def test_the_cheap_tests_use_wraps_guards_directions_and_names():
    i = Loop("i", 0, 32)
    assert gcd_test(u((2 * i + 1) % 64), u(2 * i), i) == "no"
    assert gcd_test(u((2 * i + 1) % 63), u(2 * i), i) == "maybe"
    assert banerjee_test(u(i, guard=i < 4), u(i, guard=i > 3), i) == "no"
    assert banerjee_test(u(i, guard=i < 4), u(i, guard=i >= 3), i) == "maybe"
    assert [gcd_test(u(j), u(j - 1), j, direction=d) for d in "<="] == ["maybe", "no"]
    assert [banerjee_test(u(j), u(j - 1), j, direction=d) for d in "<=>"] == ["maybe", "no", "no"]
    assert gcd_test(u(i), Access("v", i), i) == banerjee_test(u(i), Access("v", i), i) == "no"


def test_answers_hold_for_every_size():
    assert not summary(Statement(i, u(i + n), u(i)))
    (found,) = dependences(Statement(i, u(i + 1000), u(i))).dependences
    assert found.distance == (1000,)
    assert dict(found.witness.sizes)["n"] >= 1002
    large = Size("n", least=8)
    k = Loop("k", 0, 8)
    assert not summary(Statement(k, u(k + large), u(k)))


def test_a_deep_look_up_has_two_dependences_for_each_loop_and_one_within_an_iteration():
    loops = [Loop(f"i{axis}", 0, 9) for axis in range(7)]
    found = summary(Statement(loops, u(*loops), u(*[ANYWHERE] * 7)))
    assert len(found) == 15
    assert ("flow", "=<*****", (0, *[None] * 6)) in found


def test_a_violation_reads_as_a_message():
    statement = Statement(
        (i, j), u(i, j, at=Location("/a/b.py", 3)), u(i - 1, j + 1, at=Location("/a/b.py", 4))
    )
    assert str(violation(statement, [(j, i)])) == (
        "dimension 0 of the new order reverses the flow dependence from u[i, j] (b.py:3) to "
        "u[i - 1, j + 1] (b.py:4): one element is touched in the iterations (i=1, j=2) and then "
        "(i=2, j=1), with n=3"
    )
    assert len({dependences(statement), dependences(statement), conflict(statement)}) == 2


def test_an_access_knows_its_line():
    assert Access("u", i).at == (__file__, sys._getframe().f_lineno)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: i * j, "not affine"),
        (lambda: i + 0.5, "cannot be 0.5"),
        (lambda: i % n, "modulus cannot be n"),
        (lambda: i % 0, "modulus cannot be 0"),
        (lambda: Loop("k", 0, 4, 0), "step cannot be 0"),
        (lambda: 0 <= i < n, "one by one"),
        (lambda: Access("u", i, guard=i == j), "a.equals"),
        (lambda: Statement(i, Access("u", j)), "loop j, which is not around"),
        (lambda: Statement(Loop("k", 0, i), None), "a bound of k"),
        (lambda: Statement((i, Loop("i", 0, 2)), None), "repeat a name"),
        (lambda: dependences(Statement(i, Access("u", (i, i)), u(i))), "numbers of subscripts"),
        (lambda: dependences(Statement(i, u(Size("n", 5)))), "two sizes"),
        (lambda: dependences([u(i)]), "a statement cannot be"),
        (lambda: gcd_test(u(i), u(i), i, direction="<<"), "not a direction"),
        (lambda: violation(Statement((i, j), None), (i, j)), "one vector for each"),
        (lambda: violation(Statement(i, None), [(j,)]), "the time"),
        (lambda: violation(Statement(i, None), [(i,)], parallel=1), "no dimension 1"),
        (lambda: violation(Statement(i, None), [(i, 0, 0)], tiled=(0, 2)), "gap"),
    ],
)
def test_a_mistake_is_explained_at_its_line(mistake, words):
    with pytest.raises(OrthotopeError, match=words) as raised:
        mistake()
    assert raised.value.at == (__file__, mistake.__code__.co_firstlineno)


def pughs_nest():
    """These bounds hold real points but no whole ones, which elimination cannot tell."""
    x, y = Loop("x", -9, 9), Loop("y", -9, 9)
    a, b = 11 * x + 13 * y, 7 * x - 9 * y
    return Statement((x, y), u(0, guard=[a >= 27, a <= 45, b >= -10, b <= 4]), u(0))


def test_what_only_isl_can_decide(monkeypatch):
    report = dependences(pughs_nest())
    assert not report.dependences
    assert report.independences[0].test == "isl"
    assert conflict(pughs_nest()) is None
    monkeypatch.setitem(sys.modules, "islpy", None)
    found = dependences(pughs_nest(), exact=False).dependences
    assert {(d.test, d.witness) for d in found} == {("maybe", None)}
    assert str(conflict(pughs_nest(), exact=False)).startswith("it may be")
    with pytest.raises(ImportError, match=r"extra \[isl\]"):
        dependences(pughs_nest())


def shifted(loops, radius):
    for axis, shift in itertools.product(range(len(loops)), range(-radius, radius + 1)):
        if shift:
            yield axis, shift, lambda index, axis=axis: (*loops[:axis], index, *loops[axis + 1 :])


def star(array, loops, radius):
    return [Access(array, put(loops[a] + s)) for a, s, put in shifted(loops, radius)]


def ask_about_stencils(lengths, radius):
    t = Loop("t", 0, Size("steps"))
    x, y = ([Loop(f"i{a}", radius, m - radius) for a, m in enumerate(lengths)] for _ in "xy")
    assert conflict(Statement(x, Access("v", x), star("u", x, radius))) is None
    seidel = Statement(x, u(*x), star("u", x, radius))
    assert len(dependences(seidel).dependences) == 2 * radius * len(x)
    assert violation(seidel, [x[::-1]], tiled=range(len(x))) is None
    assert violation(seidel, [x], parallel=0)
    jacobi = [
        Statement((t, *x), Access("v", x), star("u", x, radius)),
        Statement((t, *y), u(*y), star("v", y, radius)),
    ]
    assert {d.kind for d in dependences(jacobi).dependences} == {"flow", "anti", "output"}
    for lean in radius - 1, radius:
        times = [(s, *(k + lean * s for k in z)) for s, z in ((2 * t, x), (2 * t + 1, y))]
        assert (violation(jacobi, times, tiled=range(len(x) + 1)) is None) == (lean == radius)


def ask_about_recurrences(lengths):
    for step in 1, -1:
        k = Loop("k", 1, lengths[0]) if step > 0 else Loop("k", lengths[0] - 2, -1, -1)
        x = [Loop("i", 0, lengths[1]), k]
        sweep = Statement(x, u(*x), u(x[0], k - step))
        assert summary(sweep) == {("flow", "=<", (0, step))}
        assert violation(sweep, [(step * k, x[0])], parallel=1) is None
        assert violation(sweep, [(-step * k, x[0])])
        scatter = Statement(x, u(ANYWHERE, k), [u(ANYWHERE, ANYWHERE), u(*x)])
        assert summary(scatter)
        assert conflict(scatter)


def red_black(lengths, ends, shared):
    """The statements of the red cells, and those of the black ones."""
    colours = [], []
    halves = [Loop(f"i{a}", 0, m, 2) for a, m in enumerate(lengths)]
    for parities in itertools.product((0, 1), repeat=len(lengths)):
        if shared:
            loops, x = halves, list(map(operator.add, halves, parities))
        else:
            loops = x = [Loop(f"i{a}", parities[a], m, 2) for a, m in enumerate(lengths)]
        inside = [k < m for k, m in zip(x, lengths, strict=True)] if shared else []
        reads = []
        for axis, shift, put in shifted(x, 1):
            k, m = x[axis] + shift, lengths[axis]
            if ends == "cyclic":
                reads.append(u(*put(k % m), guard=inside))
            else:
                image, beyond = (-1 - k, k < 0) if shift < 0 else (2 * m - 1 - k, k >= m)
                reads.append(u(*put(k), guard=[*inside, k >= 0, k < m]))
                reads.append(u(*put(image), guard=[*inside, beyond]))
        colours[sum(parities) % 2].append(Statement(loops, u(*x, guard=inside), reads))
    return colours


def ask_common_questions():
    symbolic = [Size("l"), Size("m"), Size("n")]
    for lengths in (64, 32, 16), symbolic:
        for ndim, radius in (1, 4), (2, 3), (2, 2), (3, 1):
            ask_about_stencils(lengths[:ndim], radius)
        ask_about_recurrences(lengths)
    grids = [((64, 32, 16), "cyclic"), ((64, 33, 16), "mirror"), (symbolic, "mirror")]
    for (lengths, ends), ndim, shared in itertools.product(grids, (2, 3), (False, True)):
        red, black = red_black(lengths[:ndim], ends, shared)
        assert conflict(red) is None
        assert conflict(red[:1] + black[:1])
        assert dependences(red[-1:] + black[-2:]).dependences
    assert conflict(red_black((64, 33), "cyclic", False)[0])


def test_common_questions_never_import_islpy():
    script = "import sys, test_dependence as t; t.ask_common_questions(); "
    script += "assert 'islpy' not in sys.modules"
    folder = Path(__file__).parent
    prefix = f"import sys; sys.path[:0] = {[str(folder), str(folder.parents[2])]!r}; "
    subprocess.run([sys.executable, "-c", prefix + script], check=True)


# Random nests are plain data, so that the same formulas serve for integers and for expressions.
# A formula is (constant, factor of n, factor of each index), with n first in its arguments.
SIZES = (1, 2, 3)  # a guard on every access keeps n among these, so all can be enumerated
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, "equals"]
Touch = namedtuple("Touch", "statement iteration number writes element")


def value(formula, arguments):
    return formula[0] + sum(map(operator.mul, formula[1:], arguments))


def subscript(spec, arguments):
    if spec is ANYWHERE:
        return spec
    formula, modulus = spec
    return value(formula, arguments) % modulus if modulus else value(formula, arguments)


def holds(guard, arguments):
    formula, compare = guard
    left = value(formula, arguments)
    if compare == "equals":
        return left == 0 if isinstance(left, int) else left.equals(0)
    return compare(left, 0)


def random_nest(random):
    """For each statement, how many loops it keeps open, its loops, and its reads and write."""
    rank, nest, loops = random.choice([0, 1, 1, 1, 2, 2]), [], []

    def formula(factors, depth):
        return random.randint(-2, 2), random.choice([0, 0, 0, 1]), *random.choices(factors, k=depth)

    def loop(depth):
        low, high = formula([0, 0, 1], depth), formula([0, 0, 0, 1, -1], depth)
        low, high = (low[0] % 2, 0, *low[2:]), (high[0] % 3 + 2, *high[1:])
        step = random.choice([1, 1, 1, 2, 3, -1, -2])
        return (low, high, step) if step > 0 else (high, low, step)

    def access(depth, uniform):
        specs = []
        for axis in range(rank):
            if uniform:
                factors = [int(k == axis) for k in range(depth)]
                specs.append(((random.randint(-1, 1), 0, *factors), 0))
            elif random.random() < 0.1:
                specs.append(ANYWHERE)
            else:
                specs.append((formula([-2, -1, 0, 1, 1, 2, 3], depth), random.choice([0, 0, 3, 4])))
        guards = range(random.choice([0, 0, 0, 1]))
        return specs, [(formula([-1, 0, 1, 2], depth), random.choice(COMPARISONS)) for _ in guards]

    uniform = random.random() < 0.4
    for _ in range(random.choice([1, 1, 2, 3])):
        kept = random.randint(0, len(loops))
        loops = loops[:kept] + [loop(d) for d in range(kept, random.choice([0, 1, 2, 2, 2, 3]))]
        nest.append(
            (kept, loops, [access(len(loops), uniform) for _ in range(random.randint(1, 2))])
        )
    return nest


def built(specs):
    """Each access's line is its number in its statement."""
    nest, loops = [], []
    for kept, bounds, accesses in specs:
        loops = loops[:kept]
        for start, stop, step in bounds[kept:]:
            x = (n, *loops)
            loops.append(Loop(f"i{len(loops)}", value(start, x), value(stop, x), step))
        x = (n, *loops)
        *reads, write = (
            u(
                *(subscript(s, x) for s in subscripts),
                guard=[n <= SIZES[-1], *(holds(guard, x) for guard in guards)],
                at=Location("", number),
            )
            for number, (subscripts, guards) in enumerate(accesses)
        )
        nest.append(Statement(loops, write, reads))
    return nest


def trace(specs, numbers, x):
    """Runs these statements within the loops whose indices are x[1:]."""
    depth = len(x) - 1
    while numbers:
        first, (_, loops, accesses) = numbers[0], specs[numbers[0]]
        body = [first, *itertools.takewhile(lambda s: specs[s][0] > depth, numbers[1:])]
        numbers = numbers[len(body) :]
        if len(loops) > depth:
            start, stop, step = loops[depth]
            for index in range(value(start, x), value(stop, x), step):
                yield from trace(specs, body, (*x, index))
            continue
        for number, (subscripts, guards) in enumerate(accesses):
            if all(holds(guard, x) for guard in guards):
                element = [subscript(s, x) for s in subscripts]
                yield Touch(first, x[1:], number, number == len(accesses) - 1, element)


def meetings(specs):
    """Each dependent pair, keyed by its sites, as (n, source iteration, sink iteration)."""
    found = {}
    for size in SIZES:
        for a, b in itertools.combinations(trace(specs, range(len(specs)), (size,)), 2):
            both = zip(a.element, b.element, strict=True)
            if (a.writes or b.writes) and all(p == q or ANYWHERE in (p, q) for p, q in both):
                key = (a.statement, a.number), (b.statement, b.number)
                found.setdefault(key, []).append((size, a.iteration, b.iteration))
    return found


def small_nest(random):
    while True:
        specs = random_nest(random)
        if 2 <= len(list(trace(specs, range(len(specs)), SIZES[-1:]))) <= 40:
            return specs


def sites(statements, a, b):
    return (statements[0], a.at.line), (statements[1], b.at.line)


def as_meeting(witness):
    source, sink = (tuple(v for _, v in values) for values in (witness.source, witness.sink))
    return dict(witness.sizes)["n"], source, sink


def direction_of(meeting, loops):
    gaps = [(y - x) * loop.step for x, y, loop in zip(*meeting[1:], loops, strict=False)]
    return tuple("<" if gap > 0 else ">" if gap < 0 else "=" for gap in gaps)


def matches(pattern, direction):
    return all(p in ("*", d) for p, d in zip(pattern, direction, strict=False))


def engine(shortcut):
    """Without the shortcut, isl has to decide everything that the cheap tests leave."""
    eliminate = elimination.eliminate if shortcut else lambda *_: "maybe"
    return mock.patch.object(elimination, "eliminate", eliminate)


def examples(count):
    return settings(max_examples=count, deadline=None, suppress_health_check=list(HealthCheck))


randoms = st.randoms(use_true_random=True)


@examples(100)
@given(randoms)
def test_the_cheap_tests_never_deny_a_dependence(random):
    specs = small_nest(random)
    nest = built(specs)
    for ((s, a), (t, b)), pairs in meetings(specs).items():
        one, other = nest[s], nest[t]
        first, second = (*one.reads, one.write)[a], (*other.reads, other.write)[b]
        shared = [x for x, y in zip(one.loops, other.loops, strict=False) if x is y]
        for signs in {direction_of(pair, shared) for pair in pairs}:
            direction = [random.choice([sign, sign, "*"]) for sign in signs]
            for test in gcd_test, banerjee_test:
                assert test(first, second, one.loops, other.loops, direction=direction) == "maybe"


@pytest.mark.parametrize("shortcut", [True, False])
@examples(60)
@given(randoms)
def test_dependences_match_enumeration(shortcut, random):
    specs = small_nest(random)
    nest, expected = built(specs), meetings(specs)
    with engine(shortcut):
        report = dependences(nest)
    covered = {}
    for found in report.dependences:
        key = sites(found.statements, found.source, found.sink)
        source, sink = (nest[s] for s in found.statements)
        kinds = {(True, False): "flow", (False, True): "anti", (True, True): "output"}
        assert found.kind == kinds[found.source is source.write, found.sink is sink.write]
        shared = [x for x, y in zip(source.loops, sink.loops, strict=False) if x is y]
        assert len(found.direction) == len(shared)
        pairs = [p for p in expected[key] if matches(found.direction, direction_of(p, shared))]
        assert as_meeting(found.witness) in pairs
        gaps = [{y[k] - x[k] for _, x, y in pairs} for k in range(len(shared))]
        assert found.distance == tuple(min(gap) if len(gap) == 1 else None for gap in gaps)
        covered.setdefault(key, []).extend(pairs)
    assert {k: sorted(v) for k, v in covered.items()} == {k: sorted(v) for k, v in expected.items()}

    every = [(s, a) for s, (*_, accesses) in enumerate(specs) for a in range(len(accesses))]
    writes = {(s, len(accesses) - 1) for s, (*_, accesses) in enumerate(specs)}
    assert sorted(sites(p.statements, p.first, p.second) for p in report.independences) == [
        pair
        for pair in itertools.combinations_with_replacement(every, 2)
        if writes & set(pair) and pair not in expected and pair[::-1] not in expected
    ]


def in_order(early, late, parallel, band):
    """Whether every way to run the times, with any permutation of the band, puts one first."""
    for permuted in itertools.permutations(band):
        order = list(range(len(early)))
        for position, k in zip(band, permuted, strict=True):
            order[position] = k
        k = next((k for k in order if early[k] != late[k]), None)
        if k is None or k in parallel or early[k] > late[k]:
            return False
    return True


@pytest.mark.parametrize("shortcut", [True, False])
@examples(60)
@given(randoms)
def test_legality_matches_enumeration(shortcut, random):
    specs = small_nest(random)
    nest, expected = built(specs), meetings(specs)
    length = random.choice([0, 2, 3, 4, 4])
    parallel = [k for k in range(length) if random.random() < 0.2]
    band = range(*sorted(random.choices(range(length + 1), k=2)))

    def time(number, statement):
        # Mostly near the original order, or nearly every order would be illegal.
        for k in range(length):
            factors = [
                random.choice([-1, 0, 1, 2]) if random.random() < 0.2 else loop.step * (d == k)
                for d, loop in enumerate(statement.loops)
            ]
            yield random.choice([0, number, 9 * number]), random.choice([0] * 9 + [1]), *factors

    formulas = [list(time(*item)) for item in enumerate(nest)]

    def at(statement, *arguments):
        return [value(formula, arguments) for formula in formulas[statement]]

    broken = {
        ((source, sink), (size, x, y))
        for (source, sink), pairs in expected.items()
        for size, x, y in pairs
        if (source[0], x) != (sink[0], y)
        and not in_order(at(source[0], size, *x), at(sink[0], size, *y), parallel, band)
    }
    times = [at(s, n, *statement.loops) for s, statement in enumerate(nest)]
    with engine(shortcut):
        found = violation(nest, times, parallel=parallel, tiled=band) if length else conflict(nest)
    assert bool(found) == bool(broken)
    if found:
        d = found.dependence
        assert (sites(d.statements, d.source, d.sink), as_meeting(found.witness)) in broken
