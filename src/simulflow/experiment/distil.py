"""Sequence-level distillation: a teacher translates the corpus, and its student trains on that."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sacrebleu.metrics.chrf import CHRF

from simulflow.base.progress import log
from simulflow.base.tables import Shard
from simulflow.corpus.rewriting import rewrite_shard
from simulflow.experiment.evaluated import EvaluatedSystem
from simulflow.models.kinds import can_run_policy
from simulflow.runtimes.backend import Backend
from simulflow.streaming.policies import get_default_policy
from simulflow.streaming.policies.retranslation import reta
from simulflow.translation.translator import Translator

# A streamed translation replaces the offline one if its chrF is at most this much lower.
MAX_CHRF_LOSS = 5


def build_offline_translator(backend: Backend, beam_size: int) -> Translator:
    """A translator of whole sentences. It uses beam search if the network supports it."""
    if beam_size > 1 and can_run_policy(backend.network_kind, reta.network):
        return Translator(backend, reta.configure(beam=beam_size))
    return Translator(backend, get_default_policy(backend.network_kind).configure())


def distil_shard(
    teacher: EvaluatedSystem,
    corpus_path: Path,
    shard: Shard,
    beam_size: int,
    output_path: Path,
    is_in_source_order: bool = False,
) -> None:
    """Replace the targets of a shard of the corpus with the teacher's translations."""
    backend = teacher.load_backend(batched=True)
    translator = build_offline_translator(backend, beam_size)

    def translate_pairs(pairs: dict[str, list[Any]]) -> Iterator[str]:
        sources = pairs["source"]
        translations = translator.translate_lines(sources)
        if not is_in_source_order:
            return translations
        return iter(
            translate_in_source_order(backend, sources, pairs["target"], list(translations))
        )

    rewrite_shard(corpus_path, shard, "target", translate_pairs, "distilling", output_path)


def translate_in_source_order(
    backend: Backend,
    sources: Sequence[str],
    references: Sequence[str],
    offline_translations: Sequence[str],
) -> list[str]:
    """Stream each source without revisions, which makes the output follow the source's order.

    A sentence keeps its offline translation if streaming loses more than `MAX_CHRF_LOSS`.
    """
    policy, chrf = get_default_policy(backend.network_kind), CHRF()
    settings = {} if policy.append_only else {"agreement": 1}
    translator = Translator(backend, policy.configure(**settings))
    traces = translator.generate_traces(sources, keep_outputs=False)
    translations, changed_count = list(offline_translations), 0
    for index, (trace, reference) in enumerate(zip(traces, references, strict=True)):
        if trace.final != translations[index]:
            streamed_chrf = chrf.sentence_score(trace.final, [reference]).score
            offline_chrf = chrf.sentence_score(translations[index], [reference]).score
            if streamed_chrf >= offline_chrf - MAX_CHRF_LOSS:
                translations[index] = trace.final
                changed_count += 1
    log.info(f"streaming changed {changed_count:,} of {len(translations):,} translations")
    return translations
