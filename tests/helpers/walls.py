"""One wall of each kind, and what it puts outside."""

import orthotope as om

RULES = {
    "fixed": om.Fixed(0.5),
    "clamp": om.Clamp(),
    "even": om.Mirror("face"),
    "odd": om.Mirror("cell", -1),
    "dirichlet": om.Dirichlet(0.25),
    "neumann": om.Neumann(0.75),
    "robin": om.Robin(2, 0.5, 1.5),
}


def entry(line, i, rules, on_faces):
    """What a load finds at any index, from the tables in docs/reference/boundaries.md."""
    last = len(line) - 1
    for end, k in enumerate([i, last - i]):
        rule, (*factors, c) = rules[end], getattr(rules[end], "amounts", [None])
        if k == 0 and on_faces and isinstance(rule, om.Fixed | om.Dirichlet):
            return c
        if k >= 0:
            continue

        def inside(j, end=end):
            return entry(line, last - j if end else j, rules, on_faces)

        if isinstance(rule, om.Fixed | om.Clamp):
            return inside(0) if c is None else c
        if isinstance(rule, om.Mirror):
            is_between = rule.about == "face" and not on_faces
            return rule.sign * inside(-k - 1 if is_between else -k * (last > 0))
        image, apart = inside(-k - (not on_faces)), -2 * k - (not on_faces)
        a, b = factors or ((1, 0) if isinstance(rule, om.Dirichlet) else (0, 1))
        if on_faces and b:
            return image + apart * (c - (a and a * inside(0))) / b
        return (c - image * (a / 2 - b / apart)) / (a / 2 + b / apart)
    return line[i]
