"""The commands, put together."""

from typing import Annotated

import typer

from . import caches, tools
from .doctor import doctor, version
from .reports import reported
from .run import run

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run, tools.export, tools.explain, tools.tune, doctor):
    app.command()(reported(command))

cache = typer.Typer(no_args_is_help=True, help="List or remove compiled code.")
cache.command("list")(reported(caches.list_entries))
cache.command("prune")(reported(caches.prune))
app.add_typer(cache, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version())
        raise typer.Exit


@app.callback()
def _orthotope(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run, export, explain and tune the machine in a Python file."""
