"""What is measured once for a GPU, and not for each workload."""

from dataclasses import dataclass, replace
from statistics import median

from contender import MANY, STEPS, Setup, prepare, seconds_per_step
from workloads import WORKLOADS
from workloads.base import Runner, Workload
from workloads.peers import repeated, written

TINY = (64, 64)  # so few cells that launches set the pace


@dataclass(frozen=True)
class Gpu:
    name: str
    copy_bytes_per_second: float  # read and written together
    tiny_step_seconds: float

    def copy_bound(self, work: Workload) -> float:
        """The Mcell/s of a step that read each field once and wrote each result, as a copy does."""
        fields = work.fields((1,) * len(work.shape))
        moved = sum(fields[name].itemsize for name in [*fields, *written(work)])
        return self.copy_bytes_per_second / moved / 1e6

    def summary(self) -> str:
        return (
            f"a copy reads and writes {self.copy_bytes_per_second / 1e9:.0f} GB/s\n"
            f"a step of reaction2d on {TINY[0]}×{TINY[1]} cells takes "
            f"{self.tiny_step_seconds * 1e6:.2f} µs inside steps="
        )


def measure(setup: Setup, rounds: int) -> Gpu:
    import cupy

    def seconds(runner: Runner) -> float:
        _, *times = (seconds_per_step(runner, setup.duration) for _ in range(1 + rounds))
        return median(times)  # the first only warms up

    size = 2**20 if setup.small else 2**30  # far more than any cache holds
    copy = seconds(copying(size))
    cupy.get_default_memory_pool().free_all_blocks()  # leaves the room to the contenders
    tiny = prepare(replace(WORKLOADS["reaction2d"], small=TINY), MANY, replace(setup, small=True))
    step = seconds(tiny if setup.small else replace(tiny, batch=10_000))
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return Gpu(name, 2 * size / copy, step)


def copying(size: int) -> Runner:
    """Each step copies that many bytes within the device."""
    import cupy

    source, target = (cupy.zeros(size // 8, "float64") for _ in range(2))

    def copy() -> None:
        target[...] = source

    return Runner(repeated(copy), dict, batch=STEPS, wait=cupy.cuda.Device().synchronize)
