"""The memory and time that jobs request from a cluster."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from simulflow.config.systems import TrainedSystem
from simulflow.models.settings import Architecture
from simulflow.text.lines import COMPRESSION_SUFFIXES
from simulflow.workflow.plan import ExperimentPlan

LinearCost = tuple[float, float]  # A base amount, and an amount per megabyte of input.
ResourceEstimate = tuple[LinearCost, LinearCost]  # Megabytes of memory, and minutes.

_COMPRESSED_SUFFIXES = (*COMPRESSION_SUFFIXES, ".zip", ".xlsx")
_COMPRESSION_RATIO = 4
# The sizes that are assumed for networks whose architecture is not in the config.
_SUPPLIED_ARCHITECTURE = Architecture(512, 8, 2048, 6, 6)
_PRETRAINED_ARCHITECTURE = Architecture(1024, 16, 4096, 12, 12)


def build_resource_functions(
    max_minutes: int, estimate: Callable[[Any], ResourceEstimate]
) -> dict[str, Callable[..., int]]:
    """Return a rule's `resources`, which grow with the input and double with each retry.

    `estimate` takes a job's wildcards. Snakemake passes `input` and `attempt` by these names.
    """

    def compute_memory_mb(wildcards: Any, input: Iterable[str], attempt: int) -> int:
        return _evaluate_cost(estimate(wildcards)[0], input, attempt)

    def compute_minutes(wildcards: Any, input: Iterable[str], attempt: int) -> int:
        return min(max_minutes, _evaluate_cost(estimate(wildcards)[1], input, attempt))

    return {"mem_mb": compute_memory_mb, "runtime": compute_minutes}


def estimate_network_resources(
    plan: ExperimentPlan, name: str, is_training: bool
) -> ResourceEstimate:
    """A rough, high estimate for a job that trains or runs the network of the system `name`."""
    resources, system = plan.config.resources, plan.get_owning_system(name)
    if not isinstance(system, TrainedSystem):
        system = TrainedSystem("reta", _SUPPLIED_ARCHITECTURE)
    model = _PRETRAINED_ARCHITECTURE if plan.is_pretrained(name) else system.model
    layer_count = model.encoder_layers + model.decoder_layers
    matrix_rows = layer_count * (6 * model.width + 2 * model.feed_forward)
    parameter_millions = model.width * (matrix_rows + plan.config.vocabulary.size) / 1e6
    if not is_training:
        minutes = 20 + 2 * parameter_millions, 2 * parameter_millions / resources.shards
        return (2000 + 30 * parameter_millions, 2), minutes
    training = system.training
    token_count = training.steps * training.batches_per_step * training.batch_pieces
    if resources.gpus:
        tokens_per_minute = 60 * resources.gpus * min(3e6 / parameter_millions, 3e4)
        process_mb = 3000 + parameter_millions * 40
    else:
        tokens_per_minute = 60 * 6e3 / parameter_millions
        process_mb = 3000 + parameter_millions * (40 + training.batch_pieces / 25)
    process_count = resources.gpus or resources.cpu_processes
    memory_mb = process_count * process_mb, 4 * process_count
    return memory_mb, (15 + token_count / tokens_per_minute, 0.02)


def _evaluate_cost(cost: LinearCost, input_files: Iterable[str], attempt: int) -> int:
    """A missing input counts as empty. Snakemake evaluates the resources again once it exists."""
    input_bytes = sum(
        path.stat().st_size * (_COMPRESSION_RATIO if path.suffix in _COMPRESSED_SUFFIXES else 1)
        for path in map(Path, input_files)
        if path.is_file()
    )
    return round((cost[0] + cost[1] * (input_bytes / 1e6)) * (1 << (attempt - 1)))
