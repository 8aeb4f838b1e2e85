"""Draws the pictures of docs/guides/plots.md, and the README's, beside this file."""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent.parent / "examples"))


def draw_manual() -> None:
    """Runs the page itself, so that its pictures show its code and name its lines."""
    page = HERE.parent / "guides/plots.md"
    text, names = page.read_text(encoding="utf-8"), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in re.finditer(r"```python\n(.*?)```", text, re.DOTALL):
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, str(page), "exec"), names)
        for name in ("plot", "stages"):
            shutil.copyfile(f"{name}.png", HERE / f"seeing-{name}.png")


def draw_billows(size: int = 448, end_time: float = 1.0) -> None:
    """The density around the lower edge of the stream, twice over, since the axis is cyclic."""
    import euler
    import kelvin_helmholtz

    sim = kelvin_helmholtz.start(size)
    euler.advance(sim, end_time)
    density = np.tile(sim["state"][0, : size // 2], 2)[::-1]
    shades = np.interp(density, [density.min(), density.max()], [0, 255])
    picture = Image.fromarray(shades.round().astype(np.uint8))
    picture.putpalette(matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes())
    picture.save(HERE / "kelvin_helmholtz.png", optimize=True)


if __name__ == "__main__":
    draw_manual()
    draw_billows()
