"""Installs Orthotope outside the checkout, with no extras, and uses it as the README says.

    python tests/install.py [PYTHON]

A wheel goes to PYTHON, which should be the newest at hand, and the last commit to this Python.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers.pages import examples
from tools import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
README = (ROOT / "README.md").read_text(encoding="utf-8")

FILES = """
sim.save("heat.nc")
before = sim["u"].copy()
sim["u"] = 0
sim.restore("heat.nc")
assert before.any() and (sim["u"] == before).all()
"""
NEEDS = {
    "plot": 'sim.plot("u", "heat.png")',
    "xarray": "sim.to_xarray()",
    "zarr": 'sim.save("heat.zarr")',
    "sympy": "om.stencil_of(step)",
    "jax": "import orthotope.jax",
    "torch": "import orthotope.torch",
}
REFUSED = """
try:
    {call}
except ImportError as error:
    assert "extra [{extra}]" in str(error), error
else:
    raise AssertionError("[{extra}] is installed")
"""


def try_out(source, python, folder):
    def run(*command):
        subprocess.run(command, cwd=folder, env=environment, check=True)

    folder.mkdir()
    environment = os.environ | {
        "PATH": f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "ORTHOTOPE_CACHE": str(folder / "cache"),
    }
    run(*UV, "venv", "--python", python, "venv")
    run(*UV, "pip", "install", "--python", "venv", source)
    run("python", "--version")
    refusals = [REFUSED.format(call=call, extra=extra) for extra, call in NEEDS.items()]
    script = folder / "heat.py"
    script.write_text("".join([*examples(README), FILES, *refusals]), encoding="utf-8")
    run("python", "-W", "error", script)
    run("orthotope", "doctor")
    (command,) = (line for line in README.splitlines() if line.startswith("orthotope run"))
    run("sh", "-c", command.replace("examples/", f"{ROOT}/examples/"))


def main(newest=sys.executable):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run([*UV, "build", "--out-dir", scratch / "dist", ROOT], check=True)
        (wheel,) = scratch.glob("dist/*.whl")
        try_out(wheel, newest, scratch / "wheel")
        try_out(f"git+{ROOT.as_uri()}", sys.executable, scratch / "git")


if __name__ == "__main__":
    main(*sys.argv[1:])
