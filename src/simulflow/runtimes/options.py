"""The `runtime` setting and what follows from it. Importing this module needs no torch or Numba."""

from dataclasses import dataclass
from typing import Literal, get_args

from simulflow.errors import require

RuntimeName = Literal["fast", "torch", "cuda"]


@dataclass(frozen=True)
class RuntimeOptions:
    """How a network is run.

    Attributes:
        name: "fast" is int8 on the CPU, "torch" is float32 on the CPU, and "cuda" is a GPU.
        threads: The number of CPU threads.
        batched: Whether to maximise throughput, at the cost of each stream's own latency.
    """

    name: str = "fast"
    threads: int = 1
    batched: bool = False

    def __post_init__(self) -> None:
        require(
            self.name in get_args(RuntimeName),
            f"runtime must be fast, torch or cuda, not '{self.name}'",
        )
        require(isinstance(self.threads, int) and self.threads >= 1, "threads must be at least 1")

    @property
    def is_quantised(self) -> bool:
        return self.name == "fast"

    @property
    def uses_gpu(self) -> bool:
        return self.name == "cuda"

    @property
    def device_type(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.uses_gpu else "cpu"
