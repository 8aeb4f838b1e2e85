"""The constants of the GPU's cost model. `make fit-gpu` fits them to timings, in costs.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

FILE = Path(__file__).with_suffix(".json")


class Costs(NamedTuple):
    launch: float  # seconds from one kernel of a graph to the next
    # Memory.
    best_rate: float  # over that of a copy
    new_row: float  # bytes that each row of a tile costs besides its own
    split_sectors: float  # what stores cost more where a tile ends within a sector
    stream_overlap: float  # the share of an overlap that misses the cache, along the march
    other_overlap: float
    # Instructions.
    operation: float  # less than one, since a multiplication and an addition fuse
    narrow: float  # what it costs more to unpack bytes
    start: float
    load: float
    move: float  # of a word in a window
    rule: float  # near an end, for each word that is loaded
    choice: float  # and for each more operation
    touch: float  # cycles for a line
    # Waiting, in cycles.
    delay: float
    barrier: float
    dependent: float  # for each instruction
    last_wave: float  # the share of a wave that is idle
    alone: float  # and of a block with no other on its processor


FITTED = Costs(**json.loads(FILE.read_text(encoding="utf-8"))["costs"])
