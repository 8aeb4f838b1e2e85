"""A tiny machine, fresh interpreters that know it, and a compiler that can be watched."""

import inspect
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np

import orthotope as om

CXX = os.environ.get("CXX") or ("g++" if shutil.which("g++") else "c++")


def scaler(dtype="float64", factor=2):
    m = om.Machine("Scaler", ndim=1)
    u, offset = m.array("u", dtype), m.scalar("offset")
    m.kernel(lambda b: b.store(u, factor * b.load(u)[1] + b.load(offset)), name="step")
    return m


def scaled(sim):
    sim["u"] = np.arange(1, sim.shape[0] + 1)
    sim.run("step")
    return sim["u"].tolist()


def build(boundary="cyclic", math="fused", **declaration):
    return scaler(**declaration).build(3, boundary, backend="cpp", math=math, threads=1)


def python(code, **environment):
    """Starts a fresh interpreter that has `scaler`, `scaled` and `build`."""
    helpers = "\n".join(map(inspect.getsource, (scaler, scaled, build)))
    script = f"import os, sys\nimport numpy as np\nimport orthotope as om\n{helpers}\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output(process):
    try:
        text, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0
    return text.strip()


class Toolchain:
    """A cache, and a script for CXX that counts compilations of kernels and can be made to fail."""

    def __init__(self, folder):
        self.script, self.cache = folder / "my c++", folder / "cache"
        self.log, self.sabotage = folder / "log", folder / "sabotage"
        self.log.touch()
        self.write_script()

    def write_script(self, first="", instead=""):
        """Shell commands: `first` runs on every call, and `instead` when kernels are compiled."""
        self.script.write_text(f"""#!/bin/sh
{first}
for argument; do
  [ "$previous" = -o ] && output=$argument
  previous=$argument
done
case $output in *.so)
  echo "$@" >> {shlex.quote(str(self.log))}
  if [ -e {shlex.quote(str(self.sabotage))} ]; then
    echo half > "$output"
    echo "error: the disk is full" >&2
    exit 1
  fi
  {instead}
esac
exec {CXX} "$@" -O0
""")
        self.script.chmod(0o755)

    def select(self, monkeypatch):
        monkeypatch.setenv("CXX", str(self.script))
        monkeypatch.setenv("ORTHOTOPE_CACHE", str(self.cache))
        return self

    @property
    def commands(self):
        return self.log.read_text().splitlines()
