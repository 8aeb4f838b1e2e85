"""Compilers that count their work, each with a cache of its own."""

import pytest
from helpers.processes import Toolchain, build, scaled


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """A toolchain that has compiled nothing."""
    return Toolchain(tmp_path).select(monkeypatch)


@pytest.fixture(scope="module")
def shared_toolchain(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("toolchain"))


@pytest.fixture
def warm(shared_toolchain, monkeypatch):
    """A toolchain that has `build()` in its cache, and an empty log."""
    shared_toolchain.select(monkeypatch)
    assert scaled(build()) == [4, 6, 2]
    shared_toolchain.log.write_text("")
    return shared_toolchain
