"""Building a listener from the model names and settings that a user gives."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from simulflow.base.settings import coerce_value
from simulflow.errors import SimulflowError, require
from simulflow.models.model import is_pretrained
from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.factory import load_recogniser
from simulflow.speech.settings import ListenerSettings
from simulflow.text.languages import get_base_language
from simulflow.translation.translator import Translator

TranslatorSource = Translator | str | os.PathLike[str]


def load_listener(
    language: str,
    recogniser: str,
    model: TranslatorSource | Mapping[str, TranslatorSource] | None,
    to: str | None,
    threads: int,
    runtime: str,
    languages: Sequence[str] | None,
    prompt: str,
    overrides: Mapping[str, Any],
) -> Listener:
    """See `simulflow.listener`. `overrides` has the settings of all the models."""
    types = {field.name: field.type for field in fields(ListenerSettings)}
    settings = ListenerSettings(
        **{
            name: coerce_value(name, overrides[name], types[name])
            for name in types
            if name in overrides
        }
    )
    decoding = {name: value for name, value in overrides.items() if name not in types}
    source = get_base_language(language)
    if isinstance(model, Mapping):
        require(not to, "`to` cannot be combined with a mapping of models, whose keys are targets")
        models = dict(model)
    else:
        models = {to or "": model} if model else {}
    if decoding and all(isinstance(entry, Translator) for entry in models.values()):
        raise SimulflowError(f"there is no setting '{min(decoding)}'; there are {', '.join(types)}")
    translators = {}
    for target, entry in models.items():
        if not isinstance(entry, Translator):
            name, pair = os.fspath(entry), languages
            if not pair and is_pretrained(name, allow_bare_name=True):
                require(target or source != "en", f"{name} needs a target language: give --to")
                pair = language, target or "en"
            entry = Translator.from_name(name, runtime, threads, decoding, pair, prompt)
        translators[target or entry.backend.target_language or ""] = entry
    target = get_base_language(to) if to else source
    is_translating = not translators and target != source
    require(
        not is_translating or target == "en",
        "a recogniser translates only into English. Give --model",
    )
    return Listener(
        load_recogniser(recogniser, runtime, threads),
        language,
        translators,
        is_translating,
        settings,
    )
