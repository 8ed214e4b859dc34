"""Reads the dev or test set of an evaluation job from the job's inputs."""

from collections.abc import Callable
from pathlib import Path

from simulflow.base.tables import read_table
from simulflow.experiment.evaluated import EvaluationSet
from simulflow.experiment.transcripts import RecognisedSpeech
from simulflow.images.table import load_image_features
from simulflow.workflow.parameters import SetDescription


def read_evaluation_set(
    description: SetDescription, table_input: str, list_inputs: Callable[[str], list[Path]]
) -> EvaluationSet:
    """Read the input named `table_input`, and any `images`, `segments` and `recognised` inputs."""
    references = read_table(list_inputs(table_input)[0]).to_pydict()
    sources = references.pop("source")
    images, speech = [], None
    if image_paths := list_inputs("images"):
        images = load_image_features(
            image_paths[0].parent, f"set/{description.name}", description.first_line, len(sources)
        )
    if segment_paths := list_inputs("segments"):
        speech = RecognisedSpeech.from_files(
            segment_paths[0],
            list_inputs("recognised"),
            description.is_speech_translated,
            len(sources),
        )
    images = images or [None] * len(sources)
    return EvaluationSet(
        description.name, sources, references, images, description.is_unsegmented, speech
    )
