"""Fine-tuning of pretrained models."""

from dataclasses import replace

import pytest
import torch

import simulflow
from simulflow import SimulflowError
from simulflow.base.device import choose_device
from simulflow.models.model import Model
from simulflow.models.pretrained.reference import REFERENCE_FILENAME, PretrainedReference
from simulflow.training.examples import Examples
from simulflow.training.loop import TrainingRun, train_model
from simulflow.training.settings import TrainingSettings, get_fine_tuning_defaults
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines
from tests.support.tiny_pretrained import save_tiny_model

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


def create_fine_tuning_run(family, directory, **overrides):
    base = Model.from_pretrained(
        PretrainedReference.from_name(
            save_tiny_model(family, directory / "hub"), "", ("de", "en")
        ).pin_revision()
    )
    base.save(directory / "base")
    pairs = [pair for pair in generate_reordering_pairs(600, 0) if len(pair[2]) == 3]
    Examples.from_pairs(pairs, base.vocabulary).save(directory / "examples")
    settings = TrainingSettings(
        **get_fine_tuning_defaults(trains_all_weights=False) | {"batches_per_step": 1} | overrides
    )
    data = directory / "base" / REFERENCE_FILENAME, (directory / "examples",), directory / "base"
    torch.set_num_threads(1)
    return TrainingRun(
        "pretrained", base.architecture, settings, *data, directory / "tuned", directory / "state"
    )


@pytest.mark.parametrize(
    ("family", "lora", "learning_rate"), [("T5", 0, 0.003), ("chat", 16, 0.01)]
)
def test_a_model_learns_to_wait_for_the_verb(tmp_path, family, lora, learning_rate):
    run = create_fine_tuning_run(
        family, tmp_path, lora=lora, steps=400, learning_rate=learning_rate
    )
    train_model(run, choose_device("auto", 1))
    assert all(("lora" in name) == bool(lora) for name in Model.load(run.output_directory).weights)
    pairs = [pair for pair in generate_reordering_pairs(80, 1) if len(pair[2]) == 3]
    traces = simulflow.load(run.output_directory, mask=0).generate_traces(
        source for source, *_ in pairs
    )
    matches = [
        list(trace.outputs) == [target.split()[0]] * 2 + [target]
        for trace, (_, target, _) in zip(traces, pairs, strict=True)
    ]
    assert sum(matches) >= 0.7 * len(matches)


def test_fine_tuning_resumes_continues_and_detects_a_changed_base(tmp_path):
    run = replace(create_fine_tuning_run("T5", tmp_path, steps=4, lora=2), checkpoint_seconds=0)
    train_model(run, CPU)
    expected_bytes = (run.output_directory / "model.safetensors").read_bytes()
    max(run.checkpoint_directory.iterdir()).unlink()
    train_model(run, CPU)
    assert (run.output_directory / "model.safetensors").read_bytes() == expected_bytes

    def compute_logits(directory):
        network = simulflow.load(directory, runtime="torch").backend.runtime.decoder.network
        return network(torch.tensor([[5, 6]]), decoder_input_ids=torch.tensor([[0]])).logits

    for lora in (0, 2):
        frozen_settings = replace(run.settings, learning_rate=0, lora=lora)
        train_model(
            replace(
                run,
                settings=frozen_settings,
                start_from=run.output_directory,
                output_directory=tmp_path / "again",
            ),
            CPU,
        )
        assert torch.allclose(
            compute_logits(tmp_path / "again"), compute_logits(run.output_directory), atol=1e-4
        )
    assert not torch.allclose(
        compute_logits(tmp_path / "base"), compute_logits(run.output_directory), atol=1e-4
    )
    write_lines(tmp_path / "hub" / "notes.txt", "edited")
    with pytest.raises(SimulflowError, match="has changed since"):
        simulflow.load(run.output_directory)
