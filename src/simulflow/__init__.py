"""A toolkit for building and evaluating simultaneous translation systems."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from simulflow.errors import SimulflowError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from os import PathLike

    from simulflow.speech.listener import Listener
    from simulflow.speech.loading import TranslatorSource
    from simulflow.translation.translator import Translator

__version__ = "0.3.0"
__all__ = ["SimulflowError", "from_function", "from_huggingface", "listener", "load"]

# By default OpenMP's idle threads spin for milliseconds, which on shared cores starves the thread
# that they wait for. OpenMP reads these variables when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")


def load(
    folder: str | PathLike[str],
    threads: int = 1,
    runtime: str = "fast",
    languages: Sequence[str] | None = None,
    prompt: str = "",
    **decoding: Any,
) -> Translator:
    """Load a translation model.

    Args:
        folder: A model directory, or a pretrained model's directory or Hugging Face hub name.
        threads: The number of CPU threads.
        runtime: "fast" (int8 on the CPU), "torch" (float32 on the CPU) or "cuda".
        languages: The source and target language codes, which a multilingual model needs.
        prompt: For a pretrained model, text before each source, or around it at `{text}`.
        **decoding: Decoding settings, such as `policy` or `mask`, that replace the stored ones.

    Returns:
        A translator, whose `stream()` takes source words one by one.

    Raises:
        SimulflowError: If the model cannot be loaded, or a setting is invalid.
    """
    from simulflow.translation.translator import Translator

    languages = languages or decoding.pop("langs", None)  # The command line's name for it.
    return Translator.from_name(os.fspath(folder), runtime, threads, decoding, languages, prompt)


def from_function(translate: Callable[..., str], **stabilisers: Any) -> Translator:
    """Create a translator from a function.

    Args:
        translate: Maps a source prefix to its translation. It may also declare the parameters
            `committed`, the text that its result must start with, and `last`, which is true once
            the source is complete.
        **stabilisers: Stabiliser settings, such as `mask` or `agreement`.

    Returns:
        A translator like that of `load`.
    """
    from simulflow.runtimes.function import create_function_backend
    from simulflow.translation.translator import Translator

    return Translator.from_backend(create_function_backend(translate), **stabilisers)


def from_huggingface(
    name: str,
    prompt: str = "",
    threads: int = 1,
    runtime: str = "fast",
    languages: Sequence[str] | None = None,
    **decoding: Any,
) -> Translator:
    """Load a pretrained translation model.

    Args:
        name: Its name on the Hugging Face hub, or its directory.
        prompt: Text before each source, or around it at `{text}`.
        threads: The number of CPU threads.
        runtime: "fast", "torch" or "cuda", as in `load`.
        languages: The source and target language codes, which a multilingual model needs.
        **decoding: Decoding settings, such as `policy` or `mask`.

    Returns:
        A translator like that of `load`.
    """
    from simulflow.models.model import Model
    from simulflow.models.pretrained.reference import PretrainedReference
    from simulflow.runtimes.factory import create_network_backend
    from simulflow.translation.translator import Translator

    model = Model.from_pretrained(PretrainedReference.from_name(name, prompt, languages))
    translator = Translator.from_backend(
        create_network_backend(model, runtime, threads), **decoding
    )
    translator.warm_up()
    return translator


def listener(
    language: str,
    recogniser: str | PathLike[str] | None = None,
    model: TranslatorSource | Mapping[str, TranslatorSource] | None = None,
    to: str | None = None,
    threads: int = 1,
    runtime: str = "fast",
    languages: Sequence[str] | None = None,
    prompt: str = "",
    **settings: Any,
) -> Listener:
    """Load a speech recogniser, and optionally the models that translate its transcript.

    Args:
        language: The code of the spoken language.
        recogniser: A speech recognition model's directory or hub name.
        model: What translates the transcript, or a mapping from target language to that.
            `Captions.translations` then has an update for each language.
        to: The target language. Without `model`, "en" selects Whisper's own translation.
        threads: The number of CPU threads.
        runtime: "fast", "torch" or "cuda", as in `load`.
        languages: The source and target language codes of a multilingual `model`.
        prompt: The prompt of a pretrained `model`.
        **settings: Settings of the recogniser, and decoding settings of `model`.

    Returns:
        A listener, whose `listen(audio)` yields timed updates.
    """
    from simulflow.speech.loading import load_listener
    from simulflow.speech.settings import DEFAULT_RECOGNISER

    name = os.fspath(recogniser or DEFAULT_RECOGNISER)
    return load_listener(language, name, model, to, threads, runtime, languages, prompt, settings)
