"""om.Schedule as a value, and the schedules that are malformed."""

import dataclasses
import json

import pytest
from helpers.machines import one_array

import orthotope as om


def test_a_schedule_survives_json():
    schedule = om.Schedule(tile=(4, 64), steps_per_pass=3, keep="all", explicit_vectors=False)
    again = om.Schedule(**json.loads(json.dumps(dataclasses.asdict(schedule))))
    assert again == schedule and hash(again) == hash(schedule)


@pytest.mark.parametrize("field", ["block", "cells"])
@pytest.mark.parametrize("sizes", [(3, 32), (64, 32), (0, 1), (4,)])
def test_a_block_that_cannot_be_is_refused(field, sizes):
    with pytest.raises(om.OrthotopeError, match=field):
        one_array(abs, 2).build((4, 4), "cyclic", schedule=om.Schedule(**{field: sizes}))


@pytest.mark.parametrize(("field", "value", "complaint"), [
    ("in_place", ["v"], "no array"),
    ("in_place", "u", "names of arrays"),
    ("order", (0, 0), "permutation"),
    ("parallel", (2,), "no axis 2"),
    ("skew", (1,), "dimension"),
    ("skew", (-1, 0), "skew"),
])  # fmt: skip
def test_a_malformed_demand_is_refused(field, value, complaint):
    with pytest.raises(om.OrthotopeError, match=complaint):
        one_array(abs, 2).build((4, 4), "cyclic", schedule=om.Schedule(**{field: value}))
