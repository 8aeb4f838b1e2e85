"""The knowledge base: hardware, stored results, bad files, programs and queries."""

import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import orthotope as om
from orthotope import knowledge
from orthotope.analysis.cpu.plan import plan_for_cpu
from orthotope.analysis.hardware import Cpu, Gpu
from orthotope.knowledge import Tuning, cpu_target, gpu_target, remember, remembered
from orthotope.knowledge.triples import HEADER
from orthotope.runtime.toolchain import device, host

ROOT = Path(__file__).parents[2]
FORMAT_1 = Path(__file__).with_name("knowledge_format_1.ttl")
LAB = FORMAT_1.read_text()
LAB_CPU = Cpu(16, 2**19, 2**21, "Lab CPU")
RESULT = Tuning(
    *("Heat", "abc", "step", (64, 32), "cpp", "fused", "Lab CPU", 2, 10, '{"tile": [8, 32]}'),
    *(0.00125, 0.002, True, "2026-01-02T03:04:05Z"),
)
PREAMBLE = HEADER.replace("\n", " ") + "@prefix : <urn:example:lab#> . "


@pytest.fixture
def write(knowledge_folder):
    def write(text, name="mine.ttl"):
        knowledge_folder.mkdir(parents=True, exist_ok=True)
        content = text if isinstance(text, bytes) else (PREAMBLE + text).encode()
        (knowledge_folder / name).write_bytes(content)
        return knowledge_folder / name

    return write


def python(script):
    imports = "import sys; from orthotope.knowledge import *\n"
    subprocess.run([sys.executable, "-c", imports + script], cwd=ROOT, check=True)


def values(rows):
    return {tuple(row.values()) for row in rows}


# Hardware


def test_the_default_gpu_is_the_shipped_h100():
    assert gpu_target("h100") == gpu_target(Gpu().name) == Gpu()


def test_shipped_hardware():
    assert gpu_target("H200").bandwidth == 4.27e12
    assert gpu_target("V100").bandwidth == 0.88 * 900e9
    assert cpu_target("EPYC 7763", None) == Cpu(128, 2**18, 2**21, "AMD EPYC 7763")
    assert cpu_target("graviton3", 3).threads == 3


def test_a_name_that_does_not_fit_is_refused(write):
    write('[] a om:Computer ; om:name "mixed" ; om:hasPart hw:A100, hw:V100 .')
    for name, cause in [("H10", "no GPU called"), ("Graviton3", "not a GPU"), ("mixed", "several")]:
        with pytest.raises(om.OrthotopeError, match=f"(?s){cause}.*V100"):
            gpu_target(name)


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_format_1_is_read(write, start, newline):
    write((start + LAB.replace("\n", newline)).encode())
    assert cpu_target("node", None) == cpu_target("LAB", None) == LAB_CPU
    assert gpu_target("Node") == Gpu(40, 1.5e9, 88e9, 2**22, 32, 1024, 2**16, 2**16, "Lab GPU")
    assert remembered("Heat") == [RESULT]
    assert knowledge.may_alias("Heat") == {frozenset("uv")}
    assert not remembered("Wave") and not knowledge.may_alias("Wave")


def test_a_file_may_take_a_shipped_name_and_may_be_copied(write):
    for name in ("one.ttl", "copy.ttl"):
        write(LAB.replace('"Lab GPU"', '"h100"'), name)
    assert gpu_target("H100").processors == 40


def test_a_changed_cache_size_changes_the_tiles(write):
    m, shape = heat(3), (400, 400, 400)
    sim = m.build((4, 4, 4), "cyclic", backend="numpy")
    grid = replace(sim._grid, shape=shape)

    def tiles(size):
        write(LAB.replace("1048576", str(size)))
        plan = plan_for_cpu(sim._program, grid, cpu_target("lab", 2), om.Schedule(), "fused")
        return [tiling.tile for tiling in plan.tilings[sim._program.kernels[0]]]

    assert tiles(2**16) != tiles(2**23)


def test_the_probe_equals_its_round_trip_through_the_graph(write, cuda):
    direct = cpu_target(None, None), gpu_target(None)
    assert direct == (host.this_cpu(None), device.this_gpu())
    write('hw:host om:name "mine" .')
    assert (cpu_target(None, None), gpu_target(None)) == direct
    rows = om.Knowledge().query("SELECT ?n { hw:host om:hasPart [a om:Processor; om:name ?n] }")
    assert values(rows) == {(each.name,) for each in direct}


def test_a_file_corrects_this_host(write, cuda, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    write(
        "hw:hostL2 om:size 4096 ; om:sharedBy 2 . hw:hostL3 om:size 9000 ; om:sharedBy 1 ."
        "hw:hostCpu om:threads 7 . hw:hostGpuMemory om:bandwidth 1e9 ."
    )
    assert cpu_target(None, None) == replace(
        host.this_cpu(7), private_cache=2048, shared_cache=9000
    )
    assert gpu_target(None) == replace(device.this_gpu(), bandwidth=0.88e9)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert (cpu_target(None, None).threads, cpu_target(None, 3).threads) == (5, 3)


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands in for /proc and /sys."""

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(host, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name in ("probe", "_quotas"):
        monkeypatch.setattr(host, name, getattr(host, name).__wrapped__)
    return lay_out


@pytest.mark.parametrize(
    "groups, limits, threads",
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "5000 10000", "a/b/cpu.max": "40000 10000"}, 1),
        ("2:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_a_containers_quota_limits_the_threads(system, groups, limits, threads):
    system({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()})
    assert cpu_target(None, None).threads == threads


def test_linux_is_probed(system, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    thread = (
        "processor\t: 0\nmodel name\t: Big  Chip\nphysical id\t: 0\ncore id\t\t: {}\nflags\t: avx\n"
    )
    system(
        {"proc/cpuinfo": "\n".join(map(thread.format, "0011")), "proc/meminfo": "MemTotal: 4 kB"}
    )
    for n, cache in enumerate(
        ["1 32K 3 Data", "1 64K 3 Instruction", "2 1024K 01,00000001 Unified"]
    ):
        names = (
            f"sys/devices/system/cpu/cpu0/cache/index{n}/{x}"
            for x in ("level", "size", "shared_cpu_map", "type")
        )
        system(dict(zip(names, cache.split(), strict=True)))
    assert host.probe() == ("Big Chip", 2, 32, 4096, {1: (2**15, 2), 2: (2**20, 2)})


@pytest.mark.parametrize(
    "told, width, shares",
    [
        ("perflevel0.l2cachesize: 800|perflevel0.cpusperl2: 4|l2cachesize: 40", 16, (200, 200)),
        ("l2cachesize: 80|l3cachesize: 800|cacheconfig: 8 2 2 8|optional.avx1_0: 1", 32, (40, 100)),
    ],
    ids=["Apple", "Intel"],
)
def test_macos_is_probed(system, monkeypatch, told, width, shares):
    text = "machdep.cpu.brand_string: Chip\nhw." + told.replace("|", "\nhw.")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=text))
    cpu = cpu_target(None, 1)
    assert (cpu.private_cache, cpu.shared_cache) == shares
    assert cpu.name.startswith("Chip, ") and host.probe().vector_bytes == width


# Storage


def test_results_come_back_exactly_and_oldest_first():
    odd = replace(
        RESULT, schedule='"\\n\n\r\tρ😀\\', hardware="a <b>/%", seconds=1e-7 / 3, when="2027"
    )
    batch = [replace(RESULT, steps=n, confirmed=False) for n in range(12, 0, -1)]
    remember([odd])
    remember(batch)
    assert remembered("Heat") == [*batch, odd]


def test_a_result_that_would_spoil_its_file_is_refused(knowledge_folder):
    with pytest.raises(om.OrthotopeError, match="finite"):
        remember([RESULT, replace(RESULT, seconds=float("nan"))])
    assert not knowledge_folder.exists()


def test_a_folder_that_cannot_be_written_is_reported(write, monkeypatch):
    monkeypatch.setenv("ORTHOTOPE_KNOWLEDGE", str(write("")))
    with pytest.raises(OSError, match="ORTHOTOPE_KNOWLEDGE"):
        remember([RESULT])


def test_concurrent_writers_lose_nothing_and_need_no_rdflib():
    python(f"""
import os
sys.modules["rdflib"] = None
os.environ["ORTHOTOPE_CACHE"] = os.environ["ORTHOTOPE_KNOWLEDGE"] + "-cold"
cpu_target(None, None), remembered("Heat"), may_alias("Heat"), check()
for writer in range(4):
    if os.fork() == 0:
        for steps in range(5):
            remember([Tuning(**vars({RESULT}) | dict(threads=writer, steps=steps))])
        os._exit(0)
assert [os.wait()[1] for _ in range(4)] == [0] * 4
""")
    found = sorted((each.threads, each.steps) for each in remembered("Heat"))
    assert found == [(writer, steps) for writer in range(4) for steps in range(5)]


def test_warm_calls_do_not_import_rdflib(write):
    write(LAB + "hw:hostL2 om:size 4096 ; om:sharedBy 1 .")
    knowledge.check()
    python(
        "assert cpu_target(None, 1).private_cache == 4096 and gpu_target('H100')\n"
        "assert remembered('Heat') and may_alias('Heat') and not check()\n"
        "assert 'rdflib' not in sys.modules"
    )


# Bad input


@pytest.mark.parametrize(
    "text, cause",
    [
        (":a :b :c .\n\n:a :b :c\n:d :e :f .", "line 4 is not Turtle"),
        (":a :b :c .\nx:a :b :c .", "line 2 is not Turtle"),
        (':a :b "open', "not Turtle"),
        (b"\n# caf\xe9", "line 2 is not UTF-8"),
        (b'<?xml version="1.0"?>\n<rdf:RDF></rdf:RDF>', "not Turtle"),
        ("[] om:formatVersion 2 ; om:novelty 1 .", "format is 2, which is newer"),
        ('hw:hostL2 om:size "1 MB" .', 'om:size of hw:hostL2 is "1 MB"'),
        ("hw:hostL2 om:size 0 .", "positive whole"),
        ("hw:hostL2 om:size 1.5 .", "positive whole"),
        ('hw:hostCpu om:clock "INF"^^xsd:double .', "positive number"),
        (':a om:hasPart "H100" .', "an individual"),
        ("hw:hostL2 om:size 1, 2 .", "two values of om:size"),
        ("hw:H100 om:clock 1e9 .", "two values of om:clock.*processors.ttl"),
        (":a a om:CPU, om:GPU .", "disjoint"),
        (":K rdfs:subClassOf om:Kernel . :a a :K, om:Cache .", "disjoint"),
        ("hw:hostCpu om:size 4 .", "om:Storage and om:Processor"),
        ("hw:hostL2 om:sise 4 .", "om:sise is not in.*did you mean om:size"),
        ("hw:hostl2 om:size 4 .", "did you mean hw:hostL2"),
        (":a om:Cache 4 .", "not a property"),
        (":a a om:size .", "a class"),
        ("om:size rdfs:range xsd:string .", "redefined"),
        ("hw:hostCpu om:hasPart [ a om:Cache ] .", "hw:hostL2"),
        ('[] a om:Computer ; om:name "bare" .', "'bare' needs an om:CPU or"),
        (LAB.replace("om:level 2 ; om:size 1", "om:level 1 ; om:size 1"), "om:level 2"),
        (LAB.replace("om:level 3", "om:level 2"), "two caches"),
        (LAB.replace("om:registers 65536 ;", ""), "'Lab GPU' lacks om:registers"),
        (LAB.replace('"Node"', '"LAB"'), "already taken"),
        (LAB.replace(":u, :v", ":u"), "no one machine has both"),
        (LAB.replace('"64 32"', '"64x32"'), "not an om:shape"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_named_with_the_cause(write, text, cause):
    path = write(text)
    with pytest.raises(om.OrthotopeError, match=f"(?s)in {re.escape(str(path))}, .*{cause}"):
        knowledge.check()


def test_builds_warn_once_and_go_on_without_a_bad_file(write):
    write("hw:hostL2 om:size 4096 ; om:sharedBy 1 .", "a.ttl")
    bad = write(LAB + "hw:hostL2 om:size 8192 .", "b.ttl")
    content = bad.read_bytes()
    with pytest.warns(om.OrthotopeWarning, match=r"b\.ttl.*two values.*a\.ttl"):
        assert cpu_target(None, 1).private_cache == 4096
    remember([replace(RESULT, steps=3)])
    assert [each.steps for each in remembered("Heat")] == [3]  # a second warning would raise
    for strict in (lambda: gpu_target("H100"), om.Knowledge):
        with pytest.raises(om.OrthotopeError, match=r"b\.ttl"):
            strict()
    assert bad.read_bytes() == content


def test_nothing_is_fetched(write):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/more.ttl"
        write(f"<> a owl:Ontology ; owl:imports <{url}> .")
        known = om.Knowledge()
        with pytest.raises(OSError, match="cannot be read"):
            om.Knowledge(url)
        for query, cause in [
            (f"SELECT * FROM <{url}> {{ ?s ?p ?o }}", "would fetch"),
            (f"SELECT * {{ FILTER EXISTS {{ SERVICE <{url}> {{ ?s ?p ?o }} }} }}", "would fetch"),
            (f"LOAD <{url}>", "cannot be run"),
        ]:
            with pytest.raises(om.OrthotopeError, match=cause):
                known.query(query)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


# om.Knowledge


def heat(ndim=2):
    m = om.Machine("Heat", ndim=ndim)
    u, v, total = m.array("u"), m.array("v"), m.scalar("total", "float64")

    @m.kernel
    def step(b):
        t = b.load(u)
        b.store(u, om.shift(t, 1, axis=0) + om.shift(t, -2, axis=1) * b.load(v))

    @m.kernel
    def scale(b):
        summed = om.reduce(b.load(u), "sum")
        b.store(total, summed)
        b.store(v, b.load(v) / summed)

    m.sequence("both", step, scale)
    return m


def test_a_program_is_described(backend, unoptimised):
    sim, known = heat().build((8, 8), "cyclic", backend=backend, check=True), om.Knowledge(FORMAT_1)
    known.add(sim)
    assert [known.writers("Heat", name) for name in ("u", "v", "w")] == [["step"], ["scale"], []]
    assert values(known.query('SELECT ?n { [om:name "both"; om:calls/om:name ?n] }')) == {
        ("step",),
        ("scale",),
    }
    aliases = "SELECT ?n { [a om:Kernel] om:reads [om:name 'v'; om:mayAlias/om:name ?n] }"
    assert values(known.query(aliases)) == {("u",)}
    functions = [row["f"] for row in known.query("SELECT ?f { ?stage om:function ?f }")]
    assert all(f"{name}(" in sim.source for name in functions)
    assert bool(functions) == (backend != "numpy")
    if backend != "cpp":
        return

    def ask(variables, kernel, pattern):
        return values(
            known.query(f"SELECT {variables} {{ [] om:name '{kernel}'; om:hasStage [{pattern}] }}")
        )

    access = "om:hasAccess [om:buffer/om:name ?n; om:offsets ?o; om:readOnly ?r]"
    assert ask("?n ?o ?r", "step", access) == {("u", "-1..0, 0..2", True), ("v", "0, 0", True)}
    assert ask("?n ?r", "scale", access) == {("u", True), ("v", False)}
    assert ask("?n", "scale", "om:hasAccess/om:overwrites/om:name ?n") >= {("v",)}
    assert ask("?f", "scale", "om:dependsOn/om:function ?f")
    assert ("flow", "1, 0") in ask("?k ?d", "step", "om:hasDependence [om:kind ?k; om:distance ?d]")
    ((file, line),) = ask("?f ?l", "step", "om:hasLoop/om:origin [om:file ?f; om:line ?l]")
    assert "b.store(u, " in Path(file).read_text().splitlines()[line - 1]
    known.save()
    assert om.Knowledge().writers("Heat", "u") == ["step"]


def test_queries_follow_subclasses_and_insertions_are_saved():
    known, query = om.Knowledge(), "SELECT ?n { ?x a om:Hardware; om:name ?n }"
    assert ("AWS Graviton3",) in values(known.query(query))
    known.insert(
        "<#Rack> rdfs:subClassOf om:Computer . [] a <#Rack>; om:name 'r'; om:hasPart hw:A100 ."
    )
    assert ("r",) in values(known.query(query)) and {"r", "H100"} < set(known.hardware())
    with pytest.raises(om.OrthotopeError, match="inserted text, line 2"):
        known.insert("\nnonsense")
    with pytest.raises(om.OrthotopeError, match="two values"):
        known.insert("hw:A100 om:clock 1 .")
    assert known.save().exists() and known.save() is None
    assert gpu_target("r") == gpu_target("A100")


def test_saving_never_spoils_the_folder():
    one, other = om.Knowledge(), om.Knowledge()
    one.insert("hw:hostL2 om:size 1 .")
    other.insert("hw:hostL2 om:size 2 .")
    one.save()
    with pytest.raises(om.OrthotopeError, match="two values"):
        other.save()
    knowledge.check()


def test_the_fastest_schedule_on_each_machine():
    results = [("A", 3, True), ("A", 2, True), ("A", 0.5, False), ("B", 1, True)]
    remember([replace(RESULT, hardware=h, seconds=s, confirmed=c) for h, s, c in results])
    found = om.Knowledge().fastest("Heat")
    assert [(row["hardware"], row["seconds"]) for row in found] == [("B", 1), ("A", 2)]


def test_the_manual_lists_the_whole_vocabulary():
    manual = (ROOT / "docs/reference/knowledge.md").read_text(encoding="utf-8")
    rows = om.Knowledge().query(
        "SELECT DISTINCT ?t { ?t a ?k FILTER STRSTARTS(STR(?t), STR(om:)) }"
    )
    terms = [row["t"].partition("#")[2] for row in rows]
    assert "CPU" in terms and [t for t in terms if not re.search(rf"`(om:)?{t}`", manual)] == []
