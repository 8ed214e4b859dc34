"""Generates docs/config.md from the types, defaults and comments of the settings: `make docs`."""

import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from simulflow.align.settings import Alignment
from simulflow.config import experiment
from simulflow.config.speech import SpeechSection
from simulflow.corpus.settings import Layout
from simulflow.models.settings import Architecture
from simulflow.paraphrase.settings import PhraseSettings, PivotSettings
from simulflow.training.settings import TrainingSettings

_INTRODUCTION = """# Config reference

This page lists every key of the config's sections, with its type and default. The
[guide to configs](../config/README.md) describes the data entries, the systems and the budget.
`make docs` generates this page from the source.

A `runtime` is `fast` (int8 on the CPU), `torch` (float32 on the CPU) or `cuda` (a GPU)."""
# The settings class and the introduction of each section, by its heading.
_SECTIONS: dict[str, tuple[type, str]] = {
    "Any data entry": (
        Layout,
        "Every corpus, dev set, test set and style table takes these keys, which say how its\n"
        "files are read. See [formats](corpus.md#formats).",
    ),
    "`cleaning`": (
        experiment.CleaningSection,
        "The [filters](cleaning.md#filters) that remove bad pairs from the training corpora.",
    ),
    "`alignment`": (Alignment, "The [word aligner](alignment.md)."),
    "`phrases`": (PhraseSettings, "Phrase extraction for the [paraphrase tables](paraphrases.md)."),
    "`paraphrases`": (
        PivotSettings,
        "This section enables the paraphrase tables and the score `meteor_para`. To use the\n"
        "defaults, write `paraphrases: true`. The keys `pivots` and `ratings` enable them too.\n"
        "Otherwise a table is built only if `style` or `augment` needs it.",
    ),
    "`vocabulary`": (
        experiment.VocabularySection,
        "The SentencePiece vocabulary, which the source and target languages share.",
    ),
    "`model`": (
        Architecture,
        "The architecture of the networks that are trained. A system can override each key.",
    ),
    "`training`": (
        TrainingSettings,
        "A system can override each key. [Fine-tuning](pretrained.md#fine-tuning) has different\n"
        "defaults.",
    ),
    "`distillation`": (
        experiment.DistillationSection,
        "How a `teacher` translates the corpus for its students.",
    ),
    "`evaluation`": (
        experiment.EvaluationSection,
        "How the systems are tuned, tested and [scored](metrics.md).",
    ),
    "`speech`": (SpeechSection, "How sets of [speech](speech.md) are recognised."),
    "`images`": (
        experiment.ImagesSection,
        "How [image features](images.md#features) are computed.",
    ),
    "`resources`": (
        experiment.ResourcesSection,
        "The [hardware](cluster.md#resources) that jobs use.",
    ),
}
_TYPE_NAMES = {int: "integer", float: "number", str: "string", bool: "boolean", tuple: "list"}
# A field with the comment lines directly above it, or with a comment at the end of its line.
_FIELD_PATTERN = re.compile(r"(?m)^((?:    # .*\n)*)    (\w+): .*?(?:  # (.*))?$")


def render_reference() -> str:
    sections = (_render_section(heading, *section) for heading, section in _SECTIONS.items())
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


def _render_section(heading: str, settings_type: type, introduction: str) -> str:
    descriptions = dict(_extract_descriptions(settings_type))
    rows = [["Key", "Type", "Default", "Description"], ["---"] * 4]
    for field in fields(settings_type):
        has_default = field.default not in (None, MISSING)
        default = "`{}`".format(json.dumps(field.default).strip('"')) if has_default else ""
        rows.append(
            [f"`{field.name}`", _describe_type(field.type), default, descriptions[field.name]]
        )
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {heading}\n\n{introduction}\n\n{table}"


def _extract_descriptions(settings_type: type) -> Iterator[tuple[str, str]]:
    for base_type in reversed(settings_type.__mro__[:-1]):
        for above, name, trailing in _FIELD_PATTERN.findall(inspect.getsource(base_type)):
            yield name, " ".join([*re.findall(r"(?m)^    # (.*)", above), trailing]).strip()


def _describe_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _describe_type(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join("`null`" if a is NoneType else _describe_type(a) for a in arguments)
    return _TYPE_NAMES.get(origin or annotation, "file")


if __name__ == "__main__":
    print(render_reference(), end="")
