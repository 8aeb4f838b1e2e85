"""Lays a directed graph out from top to bottom, by Sugiyama's method."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import networkx as nx

Key = TypeVar("Key", bound=Hashable)
Point: TypeAlias = tuple[float, float]  # in inches, with y growing downwards

_BESIDE, _BETWEEN, _SWEEPS = 0.12, 0.34, 12


class _Bend(NamedTuple):
    """Where long edges cross a layer. Those from one node share a trunk."""

    tail: Hashable
    layer: int


@dataclass(frozen=True)
class Drawing(Generic[Key]):
    size: Point
    centres: Mapping[Key, Point]
    # From tail to head. Between the ends, each pair of points is a straight piece across a layer.
    routes: Mapping[tuple[Key, Key], Sequence[Point]]


def in_order(graph: nx.DiGraph[Key]) -> list[Key]:
    """Tails before heads. A cycle is entered where the fewest edges must point back."""
    added = {node: number for number, node in enumerate(graph)}
    waiting = {node: graph.in_degree(node) for node in graph}
    cycles, order = nx.condensation(graph), []
    members = {k: sorted(cycles.nodes[k]["members"], key=added.__getitem__) for k in cycles}
    for k in nx.lexicographical_topological_sort(cycles, key=lambda k: added[members[k][0]]):
        while members[k]:
            reached = [node for node in members[k] if waiting[node] < graph.in_degree(node)]
            members[k].remove(node := min(reached or members[k], key=waiting.__getitem__))
            order.append(node)
            for head in graph.succ[node]:
                waiting[head] -= 1
    return order


def lay_out(graph: nx.DiGraph[Key], sizes: Mapping[Key, Point]) -> Drawing[Key]:
    level = _levels(graph)
    rows: list[list[Hashable]] = [[] for _ in range(max(level.values()) + 1)]
    for node, number in level.items():
        rows[number].append(node)
    links: nx.DiGraph[Hashable] = nx.DiGraph()
    links.add_nodes_from(graph)
    bends: dict[tuple[Key, Key], list[_Bend]] = {}
    for tail, head in graph.edges:
        upper, lower = sorted((tail, head), key=level.__getitem__)
        between = range(level[upper] + 1, level[lower])
        bends[tail, head] = [_Bend(tail, number) for number in between]
        for bend in bends[tail, head]:
            rows[bend.layer] += [bend] * (bend not in links)
        nx.add_path(links, [upper, *bends[tail, head], lower])

    widths: dict[Hashable, float] = dict.fromkeys(links, 0.0)
    widths.update((node, width) for node, (width, _) in sizes.items())
    x = _across(rows, links, widths)
    heights = [0.0] * len(rows)
    for node, number in level.items():
        heights[number] = max(heights[number], sizes[node][1])
    tops = [0.0, *itertools.accumulate(height + _BETWEEN for height in heights)]
    centres = {node: (x[node], tops[k] + heights[k] / 2) for node, k in level.items()}

    def port(node: Key, other: Hashable, side: int) -> Point:
        """On the top or the bottom of a node. Edges keep apart, each towards its other end."""
        others = sorted((links.succ if side > 0 else links.pred)[node], key=x.__getitem__)
        (width, height), (middle, y) = sizes[node], centres[node]
        step = min(0.16, 0.8 * width / len(others))
        return middle + step * (others.index(other) - (len(others) - 1) / 2), y + side * height / 2

    routes = {}
    for (tail, head), way in bends.items():
        upper, lower = sorted((tail, head), key=level.__getitem__)
        chain: list[Hashable] = [upper, *way, lower]
        inner = [(x[b], tops[b.layer] + end) for b in way for end in (0, heights[b.layer])]
        points = [port(upper, chain[1], 1), *inner, port(lower, chain[-2], -1)]
        routes[tail, head] = points if upper == tail else points[::-1]
    width = max(x[node] + widths[node] / 2 for node in links)
    return Drawing((width, tops[-1] - _BETWEEN), centres, routes)


def _levels(graph: nx.DiGraph[Key]) -> dict[Key, int]:
    order = in_order(graph)
    level: dict[Key, int] = {}
    for node in order:
        level[node] = 1 + max(
            (level[n] for n in nx.all_neighbors(graph, node) if n in level), default=-1
        )
    for node in reversed(order):  # each sinks to the first that needs it
        below = (level[n] for n in nx.all_neighbors(graph, node) if level[n] > level[node])
        level[node] = min(below, default=level[node] + 1) - 1
    used = sorted(set(level.values()))
    return {node: used.index(number) for node, number in level.items()}


def _across(
    rows: list[list[Hashable]], links: nx.DiGraph[Hashable], widths: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """Each row in turn moves to the means of its neighbours; the last sweeps keep the order."""
    x: dict[Hashable, float] = {}
    for row in rows:
        x |= _packed(row, dict.fromkeys(row, 0.0), widths)
    for sweep in range(3 * _SWEEPS):
        settling, downwards = sweep >= _SWEEPS, sweep % 2 == 1
        sides = [links.pred, links.succ] if settling else [links.pred if downwards else links.succ]
        for row in rows if downwards else reversed(rows):
            wanted = {n: fmean([x[m] for side in sides for m in side[n]] or [x[n]]) for n in row}
            if not settling:
                row.sort(key=wanted.__getitem__)
            x |= _packed(row, wanted, widths)
    left = min(x[node] - widths[node] / 2 for node in x)
    return {node: place - left for node, place in x.items()}


def _packed(
    row: Sequence[Hashable], wanted: Mapping[Hashable, float], widths: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """The nearest places with no overlap: an isotonic regression, by pooling adjacent violators."""
    gaps = ((widths[a] + widths[b]) / 2 + _BESIDE for a, b in itertools.pairwise(row))
    starts = [0.0, *itertools.accumulate(gaps)]
    pools: list[list[float]] = []
    for node, start in zip(row, starts, strict=True):
        pools.append([wanted[node] - start])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = (shift for pool in pools for shift in [fmean(pool)] * len(pool))
    return {node: start + shift for node, start, shift in zip(row, starts, shifts, strict=True)}
