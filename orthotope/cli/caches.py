"""`orthotope cache`."""

from datetime import datetime
from typing import Annotated

from ..runtime.toolchain import cache
from .options import option


def list_entries() -> None:
    """List the compiled code, the most recently used first."""
    entries = cache.entries()
    for entry in entries:
        used = datetime.fromtimestamp(entry.used)
        print(f"{used:%Y-%m-%d %H:%M}  {_spelled(entry.size):>10}  {entry.path.name}")
    print(f"{_summary(entries)} in {cache.directory()}, which may hold {_spelled(cache.limit())}.")


def prune(
    size: Annotated[
        str | None,
        option("--to", "SIZE", "What may stay, such as 500M or 0. By default the cache's limit."),
    ] = None,
) -> None:
    """Remove the code that has gone unused for longest."""
    removed = cache.prune(cache.limit() if size is None else cache.parse_size(size))
    print(f"Removed {_summary(removed)}; kept {_summary(cache.entries())}.")


def _summary(entries: list[cache.Entry]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun} ({_spelled(sum(entry.size for entry in entries))})"


def _spelled(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} B"
