"""The small programs that the original Paraiso ran."""

import json
import operator

from tools import ROOT

import orthotope as om

CASES = json.loads((ROOT / "tests/golden/golden.json").read_text())
CALLS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq")}
CALLS |= {"min": om.minimum, "max": om.maximum, "select": om.where}


def golden_machine(case):
    m = om.Machine(case["name"], len(case["shape"]))
    statics = {name: m.array(name, dtype) for name, dtype in case["arrays"].items()}
    statics |= {name: m.scalar(name, dtype) for name, dtype in case["scalars"].items()}

    def value(b, expression):
        match expression:
            case ["const", number]:
                return number
            case ["load", name]:
                return b.load(statics[name])
            case ["index" | "size" as what, axis]:
                return getattr(b, what)(axis)
            case ["shift", offset, operand]:
                return om.shift(value(b, operand), offset)
            case ["reduce", op, operand]:
                return om.reduce(value(b, operand), op, interior=False)
            case [op, *operands]:
                return CALLS[op](*(value(b, operand) for operand in operands))

    for name, stores in case["kernels"].items():

        def kernel(b, stores=stores):
            for target, expression in stores:
                b.store(statics[target], value(b, expression))

        m.kernel(kernel, name=name)
    return m
