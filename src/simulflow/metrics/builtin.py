"""The built-in metrics, in the order of their columns. docs/metrics.md defines them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simulflow import __version__
from simulflow.base.ragged import Array
from simulflow.metrics import meteor, quality
from simulflow.metrics.flicker import FROZEN_STALL_WORDS
from simulflow.metrics.latency import CorpusDelays, compute_degeneracy
from simulflow.metrics.metric import Metric, Signature, build_mean_statistics
from simulflow.metrics.scored_set import ScoredSet
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.tokenisers import load_sacrebleu_metric
from simulflow.text.overlap import compute_bleu, compute_chrf

_VERSION_FIELD = f"simulflow:{__version__}"
_LatencyFormula = Callable[[CorpusDelays], Array]


def _describe_sacrebleu(metric: Any, scored: ScoredSet) -> str:
    counts = set(map(len, scored.references)) - {0} or {1}
    metric.num_refs = counts.pop() if len(counts) == 1 else -1  # sacreBLEU prints -1 as "var".
    return f"{metric.get_signature()}|counts:simulflow-{__version__}"


def _describe_bleu(scored: ScoredSet) -> str:
    return _describe_sacrebleu(load_sacrebleu_metric(scored.tokeniser), scored)


def _describe_chrf(scored: ScoredSet) -> str:
    from sacrebleu.metrics.chrf import CHRF

    return _describe_sacrebleu(CHRF(), scored)


def _describe_meteor(scored: ScoredSet) -> str:
    tokeniser = "" if scored.tokeniser == "13a" else f"tok:{scored.tokeniser}|"
    return f"{tokeniser}{meteor.format_signature(scored.language)}|{_VERSION_FIELD}"


def _describe_segmentation(scored: ScoredSet) -> str:
    return "soft" if scored.sentences[0].is_resegmented else "given"


def _describe_latency(scored: ScoredSet) -> str:
    first = scored.sentences[0]
    unit = f"unit:{first.unit}|out:char" if first.output_unit == "char" else f"unit:{first.unit}"
    rate = f"{scored.speaking_rate:g}" if first.unit == "word" else "recorded"
    segmentation = _describe_segmentation(scored)
    return f"{unit}|delay:final|len:ref|seg:{segmentation}|wpm:{rate}|{_VERSION_FIELD}"


def _describe_flicker(scored: ScoredSet) -> str:
    return f"unit:word|mean:corpus|first:free|seg:{_describe_segmentation(scored)}|{_VERSION_FIELD}"


def _compute_atd_statistics(scored: ScoredSet) -> Array:
    first = scored.sentences[0]
    if first.unit != "word" or first.is_resegmented:
        return np.zeros((len(scored), 2))
    return build_mean_statistics(scored.delays.compute_atd())


def _compute_degeneracy_statistics(scored: ScoredSet) -> Array:
    """Degeneracy is defined only for sentences that were translated separately."""
    if scored.sentences[0].is_resegmented:
        return np.zeros((len(scored), 4))
    return scored.delays.compute_degeneracy_statistics()


def _score_frozen(sentence: ScoredSentence) -> float | None:
    if sentence.longest_stall is None or not sentence.source_length:
        return None
    return 100 if sentence.longest_stall >= FROZEN_STALL_WORDS else 0


def _count_passes(scored: ScoredSet) -> list[tuple[float, float]]:
    return [(0, 0) if s.passes is None else (s.passes, s.source_length) for s in scored]


_BLEU, _METEOR = Signature("bleu", _describe_bleu), Signature("meteor", _describe_meteor)
_LATENCY = Signature("latency", _describe_latency)
_FLICKER = Signature("flicker", _describe_flicker)
_build_quality_metric = partial(Metric, better="higher", digits=1)


def adapt_to_speech(metrics: dict[str, Metric]) -> dict[str, Metric]:
    """Relabel the latency metrics as long-form and in milliseconds, with LongYAAL as headline."""
    metrics = dict(metrics)
    for name in metrics.keys() & {"al", "laal", "dal", "yaal", "stream_laal"}:
        title = ("" if name == "stream_laal" else "Long") + metrics[name].title
        axis = f"Latency: {title} (ms)" if name in ("yaal", "dal") else ""
        metric = metrics[name]
        metrics[name] = replace(metric, title=title, digits=0, axis=axis, is_headline=bool(axis))
    if "yaal_ca" in metrics:
        metrics["yaal_ca"] = replace(metrics["yaal_ca"], title="LongYAAL-CA", is_headline=True)
    return metrics


def _build_latency_metric(title: str, compute: _LatencyFormula, is_plotted: bool = False) -> Metric:
    return Metric(
        lambda scored: build_mean_statistics(compute(scored.delays)),
        title=title,
        is_headline=is_plotted,
        axis=f"Latency: {title} (source words)" if is_plotted else "",
        signature=_LATENCY,
    )


def _build_ca_metric(title: str, compute: _LatencyFormula, digits: int = 0) -> Metric:
    """Return a computation-aware (CA) latency metric."""
    return Metric(
        lambda scored: build_mean_statistics(compute(scored.computation_aware_delays)),
        title=title,
        digits=digits,
        is_headline=False,
        is_timed=True,
        signature=_LATENCY,
    )


def _build_flicker_metric(title: str, field: str, **fields: Any) -> Metric:
    """Return the metric that divides `field` of `FlickerCounts` by the output length."""

    def compute_statistics(scored: ScoredSet) -> list[tuple[int, int]]:
        return [
            (getattr(sentence.flicker, field), len(sentence.delays)) if sentence.flicker else (0, 0)
            for sentence in scored
        ]

    return Metric(compute_statistics, title=title, digits=3, signature=_FLICKER, **fields)


METRICS: dict[str, Metric] = {
    "bleu": _build_quality_metric(
        lambda scored: quality.compute_bleu_statistics(scored.tokens[0], len(scored)),
        lambda *sums: compute_bleu(np.stack(sums, -1)),
        "BLEU",
        signature=_BLEU,
    ),
    "chrf": _build_quality_metric(
        lambda scored: quality.compute_chrf_statistics(scored.texts, len(scored)),
        lambda *sums: compute_chrf(np.stack(sums, -1)),
        "chrF",
        signature=Signature("chrf", _describe_chrf),
    ),
    "meteor": _build_quality_metric(
        lambda scored: scored.meteor_statistics[0],
        meteor.compute_meteor,
        "METEOR",
        is_headline=False,
        signature=_METEOR,
    ),
    "meteor_para": _build_quality_metric(
        lambda scored: (
            np.zeros((len(scored), 6))
            if scored.paraphrases is None
            else scored.meteor_statistics[1]
        ),
        meteor.compute_meteor,
        "METEOR para.",
        is_headline=False,
        signature=_METEOR,
    ),
    "length_ratio": Metric(
        lambda scored: quality.compute_bleu_lengths(scored.tokens[0], len(scored)),
        title="Length",
        is_headline=False,
        signature=_BLEU,
    ),
    "wer": Metric(
        lambda scored: np.array([s.word_errors or (0, 0) for s in scored]) * (100, 1),
        title="WER %",
        digits=1,
    ),
    "al": _build_latency_metric("AL", CorpusDelays.compute_al),
    "laal": _build_latency_metric("LAAL", CorpusDelays.compute_laal, is_plotted=True),
    "dal": _build_latency_metric("DAL", CorpusDelays.compute_dal, is_plotted=True),
    "ap": _build_latency_metric("AP", CorpusDelays.compute_ap),
    "yaal": _build_latency_metric("YAAL", CorpusDelays.compute_yaal),
    "stream_laal": Metric(
        lambda scored: build_mean_statistics(scored.min_wer_delays.compute_laal()),
        title="StreamLAAL",
        is_headline=False,
        signature=_LATENCY,
    ),
    "atd": Metric(_compute_atd_statistics, title="ATD", is_headline=False, signature=_LATENCY),
    "degeneracy": Metric(
        _compute_degeneracy_statistics,
        compute_degeneracy,
        "Degeneracy",
        better="nearer zero",
        digits=1,
        is_headline=False,
        signature=_LATENCY,
    ),
    "ne": _build_flicker_metric("NE", "erased"),
    "ncne": _build_flicker_metric("NCNE", "edits", axis="Flicker: NCNE (appends count)"),
    "ncne_rev": _build_flicker_metric(
        "NCNE rev.", "revisions", axis="Flicker: NCNE (revisions only)", is_headline=False
    ),
    "frozen": Metric.mean(
        _score_frozen, title="Frozen %", digits=1, axis="Frozen sentences (%)", signature=_FLICKER
    ),
    "passes": Metric(_count_passes, title="Passes/word"),
    "ms_per_update": Metric(
        lambda scored: [(sum(s.update_ms), len(s.update_ms)) for s in scored],
        title="ms/word",
        is_timed=True,
    ),
    "al_ca": _build_ca_metric("AL-CA (ms)", CorpusDelays.compute_al),
    "laal_ca": _build_ca_metric("LAAL-CA (ms)", CorpusDelays.compute_laal),
    "dal_ca": _build_ca_metric("DAL-CA (ms)", CorpusDelays.compute_dal),
    "ap_ca": _build_ca_metric("AP-CA", CorpusDelays.compute_ap, digits=2),
    "yaal_ca": _build_ca_metric("YAAL-CA (ms)", CorpusDelays.compute_yaal),
    "empty_outputs": Metric(
        lambda scored: [[not s.final.strip()] for s in scored],
        lambda count: count,
        "Empty",
        digits=0,
        is_headline=False,
    ),
}
