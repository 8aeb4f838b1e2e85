"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, metavar: str, help: str, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel, **more)


def _word(text: str | None) -> str | None:
    return text and text.strip().lower()


def word(name: str, help: str, panel: str | None = None) -> Any:
    """One of a few words, which the library checks."""
    return option(name, "NAME", help, panel, callback=_word)


BUILDING, RUNNING, WRITING = "Building", "Running", "Writing"
Texts = list[str] | None

File = Annotated[Path, typer.Argument(help="A Python file that defines a machine.")]
MachineName = Annotated[
    str | None, option("--machine", "NAME", "Which machine, if the file has several.", BUILDING)
]
Shape = Annotated[
    str, option("--shape", "SIZES", "Cells on each axis: 64x128, or y=64,x=128.", BUILDING)
]
Boundary = Annotated[
    str,
    option(
        "--boundary",
        "RULES",
        "One rule, or one for each axis, with commas: cyclic, open, clamp, fixed(1), "
        "dirichlet(0), neumann(0), robin(1, 2, 0), mirror(face) or sides(LOWER, UPPER).",
        BUILDING,
    ),
]
Domain = Annotated[
    Texts,
    option(
        "--domain",
        "WALLS",
        "Where each axis lies: 0:1,0:2, or y=0:1, or z=FILE of its faces. Repeatable.",
        BUILDING,
    ),
]
Overrides = Annotated[
    Texts, option("--override", "ARRAY=RULES", "An array's own boundary. Repeatable.", BUILDING)
]
Sizes = Annotated[
    Texts, option("--size", "TABLE=SIZES", "The shape of a table. Repeatable.", BUILDING)
]
Backend = Annotated[str, word("--backend", "auto, cpp, cuda or numpy.", BUILDING)]
Math = Annotated[str, word("--math", "strict, fused or fast.", BUILDING)]
Threads = Annotated[int | None, option("--threads", "N", "The most threads to use.", BUILDING)]

Values = Annotated[
    Texts,
    option(
        "--set",
        "NAME=VALUE",
        "A starting value: a number, true, false, or FILE[:VARIABLE] in .npy, .npz, .csv, .txt, "
        ".zarr, NetCDF or .rle. Repeatable.",
        RUNNING,
    ),
]
Setup = Annotated[
    Texts, option("--setup", "KERNEL", "A kernel to call once, after --set. Repeatable.", RUNNING)
]
Kernels = Annotated[
    Texts,
    option(
        "--kernel",
        "KERNEL",
        "What one step calls. Repeatable. By default the only kernel, or 'step'.",
        RUNNING,
    ),
]
