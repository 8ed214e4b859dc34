"""Loading a recogniser of any supported family."""

from collections.abc import Callable

from simulflow.errors import require
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.speech.recognisers.protocols import Recogniser
from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

# By the `model_type` in a model's config.json. The arguments are those of
# `load_recogniser`.
FAMILIES: dict[str, Callable[[str, str, int], Recogniser]] = {
    "whisper": WhisperRecogniser,
}


def load_recogniser(name: str, runtime: str = "fast", threads: int = 1) -> Recogniser:
    """Load a speech recognition model.

    Args:
        name: The model's directory, or its name on the Hugging Face hub.
        runtime: `fast` (int8 on the CPU), `torch` (float32 on the CPU) or `cuda`.
        threads: The number of CPU threads that torch may use.

    Returns:
        The recogniser of the model's family.
    """
    reference = PretrainedReference.from_name(name, "", None)
    model_type = reference.load_component("AutoConfig").model_type
    require(
        model_type in FAMILIES,
        f"{name} has the model type {model_type}, but a recogniser must be {' or '.join(FAMILIES)}",
    )
    return FAMILIES[model_type](name, runtime, threads)
