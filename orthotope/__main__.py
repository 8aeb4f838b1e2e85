"""`python -m orthotope` is the `orthotope` command."""

from .cli.app import app

if __name__ == "__main__":
    app(prog_name="orthotope")
