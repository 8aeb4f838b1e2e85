"""Calling the `orthotope` command in this process."""

import re
import shlex

from typer.testing import CliRunner

from orthotope.cli.app import app


def call(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def succeeds(line):
    result = call(line)
    assert result.exit_code == 0, result.output
    return result


def fails(line, message):
    result = call(line)
    assert result.exit_code == 1, result.output
    assert len(re.findall("^Error: ", result.stderr, re.MULTILINE)) == 1
    assert "\nFix: " in result.stderr
    assert message in result.stderr and "typer" not in result.stderr
    return result


def scalars(line):
    return dict(each.split(" = ") for each in succeeds(line).stdout.splitlines())
