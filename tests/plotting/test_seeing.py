"""Plots, animations, drawings of kernels and the tables for notebooks."""

import itertools
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import euler
import matplotlib
import networkx as nx
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image

import orthotope as om
from orthotope.plotting import dataflow, draw_kernel, graph_layout

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def filled(*shape):
    m = om.Machine("Drift", len(shape))
    u, calls = m.array("u"), m.scalar("calls", "int64")
    m.array("v", components=("x", "y"))
    m.array("alive", "bool")
    m.array("profile", axes=[0])
    m.table("traces", (4, 6))

    @m.kernel
    def step(b):
        b.store(u, 2 * om.shift(b.load(u), 1, axis=0))
        b.store(calls, b.load(calls) + 1)

    sim, random = m.build(shape, "cyclic", backend="numpy"), np.random.default_rng(0)
    for name in ("u", "v", "profile", "traces"):
        sim[name] = random.random(sim[name].shape)
    sim["alive"] = sim["u"] > 0.5
    return sim


def plotted(figure):
    lines = [line.get_ydata() for axes in figure.axes for line in axes.lines]
    images = [image.get_array().filled(np.nan) for axes in figure.axes for image in axes.images]
    return np.array(lines + images)


@pytest.mark.parametrize(
    ("shape", "name", "at", "index", "labels"),
    [
        ((7,), "u", None, np.s_[None], ("axis 0", "u")),
        ((7,), "v", None, np.s_[:], ("axis 0", "v")),
        ((5, 7), "u", None, np.s_[None], ("axis 1", "axis 0")),
        ((5, 7), "v", None, np.s_[:], ("axis 1", "axis 0")),
        ((5, 7), "alive", None, np.s_[None], ("axis 1", "axis 0")),
        ((5, 7), "profile", None, np.s_[None], ("axis 0", "profile")),
        ((5, 7), "traces", None, np.s_[None], ("dimension 1", "dimension 0")),
        ((5, 7), "traces", {1: 2}, np.s_[None, :, 2], ("dimension 0", "traces")),
        ((3, 5, 7), "u", None, np.s_[None, 1], ("axis 2", "axis 1")),
        ((3, 5, 7), "u", {-1: -2}, np.s_[None, :, :, 5], ("axis 1", "axis 0")),
        ((3, 5, 7), ("v", "y"), {0: 2, 2: 0}, np.s_[1:, 2, :, 0], ("axis 1", "v")),
        ((3, 5, 1), "u", None, np.s_[None, :, :, 0], ("axis 1", "axis 0")),
        ((2, 3, 4, 5), "u", {2: 0}, np.s_[None, 1, :, 0], ("axis 3", "axis 1")),
    ],
)
def test_a_plot_shows_the_chosen_cells(shape, name, at, index, labels):
    sim = filled(*shape)
    figure = sim.plot(name, at=at)
    whole = sim[name if isinstance(name, str) else name[0]]
    np.testing.assert_array_equal(plotted(figure), whole[index])
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == labels


def test_what_is_not_finite_is_marked_and_counted_and_left_off_the_scale():
    sim = filled(2, 3)
    sim["u"] = [[1, np.nan, 2], [-np.inf, 5, 3]]
    (image,) = sim.plot("u").axes[0].images
    assert image.get_clim() == (1, 5) and image.axes.get_title() == "u, 2 not finite"
    assert image.to_rgba(image.get_array())[0, 1].tolist() == [1, 0, 1, 1]
    for numbers in (np.nan, [-1.7e308, 0, 1.7e308]):
        sim["u"] = numbers
        sim.plot("u", "u.png")


def test_the_colour_bar_of_bools_names_them():
    bar = filled(5, 7).plot("alive", "alive.png").axes[1]
    assert [label.get_text() for label in bar.get_yticklabels()] == ["False", "True"]


def test_style_and_axes_are_the_callers():
    sim, figure = filled(5, 7), Figure()
    left, right = figure.subplots(1, 2)
    assert sim.plot("u", ax=left, cmap="magma", vmax=3, title="Heat") is figure
    assert left.images[0].get_clim() == (sim["u"].min(), 3)
    assert (left.images[0].get_cmap().name, left.get_title()) == ("magma", "Heat")
    sim.plot("u", ax=right, at={0: 1}, color="red", vmin=-2)
    assert (right.lines[0].get_color(), right.get_ylim()[0]) == ("red", -2)
    sim["u"] = np.arange(7)
    for norm in ("log", LogNorm()):
        assert sim.plot("u", norm=norm).axes[0].images[0].get_clim() == (1, 6)


def test_a_file_is_written_without_pyplot(tmp_path):
    filled(5, 7).plot("u", tmp_path / "u.PNG")
    assert [path.name for path in tmp_path.iterdir()] == ["u.PNG"]
    with Image.open("u.PNG") as picture:
        assert picture.format == "PNG"
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("w", {}, "no static 'w'"),
        ("calls", {}, "is a scalar"),
        (("u", 0), {}, "has no components"),
        ("u", {"at": 3}, "at cannot be 3"),
        ("u", {"at": {2: 0}}, "no axis 2"),
        ("u", {"at": {0: 5}}, "no index 5"),
        ("u", {"at": {0: 0, 1: 0}}, "leaves one number"),
        ("profile", {"at": {1: 0}}, "does not vary along axis 1"),
        ("u", {"path": "u.txt"}, "does not end in a format"),
        ("u", {"path": "nowhere/u.png"}, "cannot be written"),
        ("u", {"cmap": "no such map"}, "cannot be drawn with"),
        ("u", {"colour": "red"}, "cannot be drawn with"),
        ("u", {"vmin": 2, "vmax": 1}, "vmin is more than vmax"),
        ("u", {"ax": "left"}, "ax cannot be"),
        ("v", {"ax": Figure().add_subplot()}, "has 2 panel"),
    ],
)
def test_a_plot_is_refused_by_cause(name, options, words, tmp_path):
    with pytest.raises(om.OrthotopeError, match=words):
        filled(5, 7).plot(name, **options)
    assert not pyplot.get_fignums() and not list(tmp_path.iterdir())


def test_a_movie_has_each_frame_on_one_scale_and_runs_only_once():
    sim = filled(5, 7)
    first = sim["u"]
    movie = sim.animate("step", "u", "u.gif", frames=3, steps=2, fps=10)
    with Image.open("u.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (3, 100)
    assert movie._repr_html_().count("data:image/png") == len(movie) == 3
    for frame in range(3):
        movie.show(frame)
        expected = 4**frame * np.roll(first, 2 * frame, axis=0)
        np.testing.assert_array_equal(plotted(movie.figure), [expected])
        assert movie.figure.axes[0].images[0].get_clim() == (first.min(), 16 * first.max())
    assert sim["calls"] == 4 and not pyplot.get_fignums()


def test_the_axes_of_a_moving_line_hold_every_frame(tmp_path):
    sim = filled(7)
    least = sim["u"].min()
    low, high = sim.animate("step", "u", "u.html", frames=2, steps=5).figure.axes[0].get_ylim()
    assert low < least and sim["u"].max() < high
    assert (tmp_path / "u.html").read_text().count("data:image/png") == 2


def test_the_frames_of_a_large_image_are_thinned():
    sim = filled(2, 2050)
    movie = sim.animate("step", "u", frames=1)
    np.testing.assert_array_equal(plotted(movie.figure), [sim["u"][:, ::3]])


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_ffmpeg_writes_a_video(tmp_path):
    filled(5, 7).animate("step", "u", "u.mp4", frames=2)
    assert (tmp_path / "u.mp4").read_bytes()[4:8] == b"ftyp"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frames": 0}, "frames cannot be 0"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"fps": np.nan}, "fps cannot be nan"),
        ({"path": "u.png"}, "does not end in a format"),
        ({"path": "nowhere/u.gif"}, "cannot be written"),
        ({"path": "u.mp4"}, "needs ffmpeg"),
        ({"path": "u.gif", "cmap": "no such map"}, "cannot be drawn with"),
    ],
)
def test_a_movie_is_refused_before_anything_runs(options, words, tmp_path, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "animation.ffmpeg_path", str(tmp_path / "ffmpeg"))
    sim = filled(5, 7)
    with pytest.raises(om.OrthotopeError, match=words):
        sim.animate("step", "u", **options)
    assert sim["calls"] == 0 and not list(tmp_path.iterdir())


def centring(**options):
    m = om.Machine("Centring", 2)
    u = m.array("u")

    @m.kernel
    def step(b):
        old = b.load(u)
        flux = om.tanh(old[1, 0] - old)
        b.store(u, flux - flux[-1, 0] - om.reduce(old * old, "max"))

    m.sequence("twice", m.loop("many", step, 7), step)
    return m.build((8, 8), "cyclic", **options)


def stages(sim):
    kernel = sim._routine("step")
    plan, _ = draw_kernel._plan(sim._subject, [kernel])
    return [panel.graph for panel in draw_kernel._panels(plan, kernel)]


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"backend": "cpp"}], ids=str)
def test_each_operation_is_in_its_stage(options):
    first, second = stages(centring(**options))
    assert {box.title: box.role for box in first} == {
        "u": "static",
        "u × u": "computed",
        "total": "kept",
    }
    boxes = {box.title: box for box in second}
    ring, reader = boxes["flux = tanh(□)"], boxes["flux − flux[-1,0]"]
    assert ring.role == "ring" and ring.notes[-1] == "a ring of 2 planes"
    assert ring.notes[0].startswith("test_seeing.py:")
    assert second[ring][reader]["offsets"] == {(0, 0), (-1, 0)}
    assert boxes["total"].notes == ("from stage 0",) and "u × u" not in boxes


def test_a_sequence_shows_its_calls_and_each_kernel_once(tmp_path):
    figure = centring(backend="numpy").draw("twice", "twice.svg")
    words = [text.get_text() for text in figure.axes[0].texts]
    assert {"calls many → step", "calls step, 7 time(s)", "[-1..0,0]"} <= set(words)
    assert words.count("stage 0") == words.count("stage 1") == 1
    assert (tmp_path / "twice.svg").stat().st_size and not pyplot.get_fignums()


@pytest.mark.parametrize("most_lines", [36, 25])
def test_a_large_stage_is_collapsed_and_no_boxes_overlap(most_lines, monkeypatch):
    monkeypatch.setattr(dataflow, "_MOST_LINES", most_lines)
    graph = max(stages(euler.machine(2).build((16, 16), "cyclic", backend="numpy")), key=len)
    assert sum(box.role in ("computed", "ring") for box in graph) <= most_lines
    assert any("flux" in box.title and box.role == "ring" for box in graph)
    sizes = {box: draw_kernel._size(box) for box in graph}
    centres = graph_layout.lay_out(graph, sizes).centres
    for one, other in itertools.combinations(graph, 2):
        apart = np.abs(np.subtract(centres[one], centres[other]))
        assert np.any(apart > np.add(sizes[one], sizes[other]) / 2)


def test_only_the_edge_that_closes_a_cycle_goes_up():
    graph = nx.DiGraph(["ca", "ab", "bc", "sa", "ce", "se"])
    routes = graph_layout.lay_out(graph, dict.fromkeys(graph, (1, 1))).routes
    assert [edge for edge, route in routes.items() if route[0][1] > route[-1][1]] == [("c", "a")]


def rows(html):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


def test_the_tables_for_a_notebook_are_escaped_and_read_no_array(monkeypatch):
    m = om.Machine("<b>&", 2)
    u, dt = m.array("<u>", "float32", components=("x", "y")), m.scalar("dt", initial=0.5)
    m.kernel(lambda b: b.store(u, b.load(u) * b.load(dt)), name="step")
    m.loop("many", "step", 3)
    found = [row[:-1] for row in rows(m._repr_html_())]
    assert ["<u>", "vector of x, y", "float32", "axes 0, 1"] in found
    assert ["step", "<u>, dt", "<u>", ""] in found and ["many", "", "", "step × 3"] in found

    override = {(u, "y"): ["cyclic", om.Fixed(1)]}
    sim = m.build((4, 6), ["cyclic", om.Clamp()], override=override, backend="numpy")
    sim["dt"], read = 0.25, sim.read
    monkeypatch.setattr(sim, "read", lambda static: read(static) if static.is_scalar else 1 / 0)
    found = rows(html := sim._repr_html_())
    assert "numpy back end" in html and ["1", "6", "Clamp()"] in found
    assert ["dt", "scalar", "float64", "= 0.25", ""] in found
    assert ["<u>", "vector of x, y", "float32", "2 × 4 × 6", "<u>[y]: [cyclic, Fixed(1)]"] in found


def test_matplotlib_waits_for_a_picture():
    code = "import sys, orthotope; orthotope.Machine('M', 1)._repr_html_(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "orthotope.plotting.notebook" in modules and "matplotlib" not in modules
