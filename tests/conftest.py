import gc
import os
import signal
import sys
import threading
import uuid

import numpy as np
import pytest
import shim
from effort import SOAK
from helpers.numbers import RANDOM
from hypothesis import settings
from quick import is_quick
from tools import COMPILERS, cupy_with_gpu, has_openmp, missing

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # other tests need the cores
gc.set_threshold(50_000)  # graphs are many small objects

settings.register_profile("seeded", settings(), derandomize=True)
settings.load_profile("seeded")
# Hypothesis also draws the constants of imported modules, and those depend on which tests have run.
if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
    providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in filter(is_quick, items):
        item.add_marker(pytest.mark.quick)
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        if "cuda" in item.fixturenames or case.get("backend") == "cuda":
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """One fresh cache for the run, shared by xdist's workers, unless ORTHOTOPE_CACHE names one."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTHOTOPE_CACHE", os.environ.get("ORTHOTOPE_CACHE") or str(folder / "cache"))
        patch.setenv("ORTHOTOPE_KNOWLEDGE", str(folder / "knowledge"))  # for modules' fixtures
        yield


@pytest.fixture(scope="class", autouse=True)
def knowledge_folder(tmp_path_factory):
    """No test reads the user's own knowledge, or what another test has tuned."""
    folder = tmp_path_factory.getbasetemp() / f"knowledge-{uuid.uuid4().hex}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTHOTOPE_KNOWLEDGE", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def figures_closed():
    """Some tests check that pyplot holds none."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.PCG64(0).state


# Outside a class, class scope lasts for one test; unlike function scope, Hypothesis accepts it.
@pytest.fixture(scope="class")
def cuda():
    """What `import cupy` gives during the test: CuPy where there is a GPU, or else the shim."""
    if cupy := cupy_with_gpu():
        yield cupy
    else:
        with shim.installed() as cupy:
            yield cupy


@pytest.fixture(scope="class", params=["numpy", "cpp", "cuda"])
def backend(request):
    """Each back end in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(scope="module")
def nvrtc():
    module = pytest.importorskip("cupy").cuda.nvrtc
    assert module is not shim.nvrtc
    try:
        module.getVersion()
    except (OSError, RuntimeError) as error:
        missing(f"NVRTC cannot be loaded: {error}")
    return module


@pytest.fixture
def ctrl_c():
    """Sends SIGINT after some seconds. A runner may have left it ignored."""
    handler, timers = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def after(seconds):
        timers.append(threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)))
        timers[-1].start()

    yield after
    for timer in timers:
        timer.cancel()
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(params=COMPILERS)
def each_compiler(request, monkeypatch):
    """g++ and clang++ in turn, with no flags but those that users get."""
    if not has_openmp(request.param):
        missing(f"{request.param}, or its OpenMP, is not installed")
    monkeypatch.setenv("CXX", request.param)
    return request.param


def quickest_compiler():
    """Clang, if it has OpenMP. Even at -O0, forced inlining would take a quarter of the time."""
    compiler = os.environ.get("CXX") or ("clang++" if has_openmp("clang++") else "g++")
    return f"{compiler} -O0 -Dalways_inline=unused"


@pytest.fixture
def unoptimised(monkeypatch):
    """Optimising would take most of the suite's time."""
    if not SOAK:
        monkeypatch.setenv("CXX", quickest_compiler())
