"""The results as a table and as a chart."""

import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from contender import FAST, MANY, OURS, SINGLE, STEPS


@dataclass
class Result:
    """One workload's rates in Mcell/s, round by round, for each contender."""

    shape: tuple[int, ...]
    rates: dict[str, list[float]] = field(default_factory=dict)
    tunings: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    copy_bound: float | None = None  # measured on a GPU only

    def rate(self, name: str) -> float | None:
        return median(self.rates[name]) if name in self.rates else None

    def over_copy_bound(self, name: str) -> float | None:
        rate = self.rate(name)
        return rate / self.copy_bound if rate and self.copy_bound else None

    def fastest_peer(self) -> str | None:
        peers = [name for name in self.rates if name not in OURS]
        return max(peers, key=lambda name: median(self.rates[name]), default=None)

    def ratio(self, name: str) -> float | None:
        peer = self.fastest_peer()
        if peer is None or name not in self.rates:
            return None
        return median(self.rates[name]) / median(self.rates[peer])


def threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or cores or 1)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.processor()}, {threads()} threads"


def mean_ratio(results: dict[str, Result], name: str) -> float | None:
    ratios = [ratio for result in results.values() if (ratio := result.ratio(name))]
    return geometric_mean(ratios) if ratios else None


def cells(numbers: list[float | None], digits: int) -> str:
    return "".join(f"{'-':>10}" if n is None else f"{n:10.{digits}f}" for n in numbers)


def headings(names: list[str]) -> str:
    return f"{'workload':14}" + "".join(f"{name:>10}" for name in names)


def our_columns(results: dict[str, Result]) -> list[str]:
    fast = any(FAST in result.rates for result in results.values())
    return [MANY, SINGLE, FAST] if fast else [MANY, SINGLE]


def table(results: dict[str, Result], peers: list[str]) -> str:
    ours = our_columns(results)
    width = 10 * len(ours + peers)
    lines = [
        f"{'':14}{'Orthotope, Mcell/s':>20}{'':{width - 20}}{'over fastest peer':>20}",
        headings(ours + peers + ours),
    ]
    for workload, result in results.items():
        rates = cells([result.rate(name) for name in ours + peers], 1)
        ratios = cells([result.ratio(name) for name in ours], 2)
        lines.append(f"{workload:14}{rates}{ratios}  {result.fastest_peer() or ''}")
    means = cells([mean_ratio(results, name) for name in (MANY, SINGLE)], 2)
    return "\n".join([*lines, f"{'geometric mean':{14 + width}}{means}"])


def bounds_table(results: dict[str, Result], peers: list[str]) -> str:
    names = our_columns(results) + peers
    lines = [f"{'':14}{'Mcell/s':>10}{'over the copy bound':>21}", headings(["bound", *names])]
    for workload, result in results.items():
        shares = cells([result.over_copy_bound(name) for name in names], 3)
        lines.append(f"{workload:14}{cells([result.copy_bound], 1)}{shares}")
    return "\n".join(lines)


def draw(results: dict[str, Result], path: Path, title: str) -> None:
    from matplotlib.figure import Figure

    results = {name: result for name, result in results.items() if result.fastest_peer()}
    labels = [f"{name} (against {result.fastest_peer()})" for name, result in results.items()]
    figure = Figure(figsize=(8, 2 + 0.5 * len(labels)), layout="constrained")
    axes = figure.subplots()
    series = [(MANY, f"{STEPS} steps a call", "#1f5fa8"), (SINGLE, "one step a call", "#9dc3e6")]
    for offset, (name, legend, colour) in zip((-0.2, 0.2), series, strict=True):
        ratios = [*(result.ratio(name) for result in results.values()), mean_ratio(results, name)]
        rows = [row + offset for row in range(len(ratios))]
        bars = axes.barh(rows, [r or 0 for r in ratios], 0.38, color=colour, label=legend)
        axes.bar_label(bars, [f"{r:.2f}" if r else "" for r in ratios], padding=3, fontsize=9)
    axes.axvline(1, color="0.3", linewidth=1, linestyle="--", zorder=0)
    axes.set_yticks(range(len(labels) + 1), [*labels, "geometric mean"])
    axes.set(xlabel="Orthotope's speed over that of the fastest peer", title=title)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)
