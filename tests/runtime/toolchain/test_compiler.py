"""Without a compiler or OpenMP, and with a number of threads."""

from pathlib import Path

import pytest
from helpers.processes import build, output, python, scaled, scaler

import orthotope as om


@pytest.fixture(params=["none on the path", "CXX names none"])
def no_compiler(request, tmp_path, monkeypatch):
    if request.param == "none on the path":
        monkeypatch.delenv("CXX", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setenv("CXX", str(tmp_path / "missing++"))


def test_without_a_compiler_auto_warns_once_and_uses_numpy(no_compiler):
    with pytest.warns(om.OrthotopeWarning, match=r"(?s)NumPy.*install g\+\+") as warned:
        sim = scaler().build(3, "cyclic")
        assert scaled(sim) == [4, 6, 2]
    assert [warning.filename for warning in warned] == [__file__]
    assert sim.backend == "numpy"


def test_without_a_compiler_cpp_says_what_to_install(no_compiler):
    with pytest.raises(om.OrthotopeError, match=r"install g\+\+.*CXX") as caught:
        scaler().build(3, "cyclic", backend="cpp")
    assert isinstance(caught.value, RuntimeError)
    assert caught.value.at.file == __file__


def test_without_openmp_a_warning_says_what_to_install_and_kernels_still_run(cold):
    cold.write_script('case " $* " in *" -fopenmp "*) echo "error: no OpenMP" >&2; exit 1; esac')
    with pytest.warns(om.OrthotopeWarning, match="(?s)one thread.*install OpenMP") as warned:
        sim = scaler().build(3, "cyclic", threads=2)
    assert len(warned) == 1
    assert (sim.backend, scaled(sim)) == ("cpp", [4, 6, 2])
    assert scaled(build()) == [4, 6, 2]  # one thread was asked for, so there is no warning


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
@pytest.mark.parametrize(
    ("variable", "argument", "threads"), [("1", None, 1), ("3", None, 3), ("3", 2, 2)]
)
def test_omp_num_threads_counts_unless_build_has_threads(warm, variable, argument, threads):
    code = f"""
others = len(os.listdir("/proc/self/task")) - 1
sim = scaler().build(2**22, "cyclic", backend="cpp", threads={argument})
sim.run("step")
print(len(os.listdir("/proc/self/task")) - others)
"""
    assert output(python(code, OMP_NUM_THREADS=variable)) == str(threads)


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_omp_num_threads_is_refused(setting, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with pytest.raises(om.OrthotopeError, match=f"OMP_NUM_THREADS is '{setting}'"):
        scaler().build(3, "cyclic", backend="cpp")
