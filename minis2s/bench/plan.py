"""Which work is timed, and at which sizes."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from minis2s.bench.workloads import WORKLOADS, Case

GPU_HIDDEN, GPU_BATCH_SIZE = 2048, 512  # together, these fill a large card


class Plan(NamedTuple):
    hidden: Sequence[int] = (32, 128, 512)
    batch_size: Sequence[int] = (1, 16, 96)
    dtype: str = "float32"
    seconds: float = 0.3  # on each row, beyond its first five repeats
    fill_the_gpu: bool = False  # whether the sweep goes on to larger sizes, if there is a GPU

    def jobs(self) -> list[tuple[str, Case]]:
        """The training step at every size, and the other workloads at one size."""
        hidden, batch_size = sorted(set(self.hidden)), sorted(set(self.batch_size))
        detailed = Case(hidden[len(hidden) // 2], batch_size[-1], self.dtype)
        sweep = [Case(*size, self.dtype) for size in product(hidden, batch_size)]
        jobs = [(work, detailed) for work in WORKLOADS] + [("train_step", case) for case in sweep]
        return list(dict.fromkeys(jobs))

    def larger_cases(self) -> list[Case]:
        """A larger batch for each model, and a larger model at the two largest batches."""
        if not self.fill_the_gpu:
            return []
        sizes = [(hidden, GPU_BATCH_SIZE) for hidden in self.hidden]
        sizes += [(GPU_HIDDEN, max(self.batch_size)), (GPU_HIDDEN, GPU_BATCH_SIZE)]
        return [Case(*size, self.dtype) for size in sizes]
