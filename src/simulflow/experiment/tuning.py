"""Selects the decoding settings with the best dev BLEU within the user's budget."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from simulflow.base.files import read_json, write_json
from simulflow.base.progress import log, track_progress
from simulflow.base.tables import Shard
from simulflow.experiment.evaluated import (
    DecodingValues,
    EvaluatedSystem,
    EvaluationSet,
    load_with_extras,
)
from simulflow.experiment.talks import segment_captions
from simulflow.metrics.latency import DEGENERACY_THRESHOLD
from simulflow.metrics.paraphrase_matches import read_meteor_paraphrases
from simulflow.metrics.scores import ScoreSummary, evaluate_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import Budget, ScoringSettings
from simulflow.metrics.significance import Metrics

TUNING_FILENAME = "tuning.json"
# The safety margins between a dev score and its limit, in standard errors, strictest first. A test
# set has its own sampling error, so the two scores differ with a standard deviation of √2 standard
# errors. With a margin of 3, a similar test set exceeds the limit with a probability of about 2%.
STANDARD_ERROR_MARGINS = (3, 2, 1, 0)


@dataclass(frozen=True)
class Trial:
    """The dev scores of one point of a sweep. The field names are keys of tuning.json."""

    settings: DecodingValues
    bleu: float
    scores: dict[str, Any]  # (value, standard error) by metric name, for the defined scores.

    @staticmethod
    def from_summary(settings: DecodingValues, summary: ScoreSummary) -> "Trial":
        scores = {
            name: (estimate.value, estimate.standard_error)
            for name, estimate in summary.estimates.items()
        }
        return Trial(settings, summary.get_value("bleu") or 0.0, scores)

    def get_score(self, name: str) -> float:
        """Infinite if the score is undefined."""
        return float(self.scores[name][0]) if self.scores.get(name) else math.inf

    @property
    def is_degenerate(self) -> bool:
        return DEGENERACY_THRESHOLD < abs(self.get_score("degeneracy")) < math.inf

    def compute_budget_excess(
        self, budget: Budget, metrics: Metrics, margin: float
    ) -> tuple[int, float]:
        """Return the number of limited scores that are undefined, and the sum of the others'
        excesses, each relative to its limit. Scores are first worsened by `margin` standard errors.
        """
        undefined_count, excess = 0, 0.0
        for name, limit in budget.items():
            if self.scores.get(name):
                (value, error), cost = self.scores[name], metrics[name].compute_cost
                excess += max(0, cost(value) + margin * error - cost(limit)) / max(abs(limit), 0.01)
            else:
                undefined_count += 1
        return undefined_count, excess


def select_trial(trials: Sequence[Trial], budget: Budget, metrics: Metrics) -> tuple[Trial, bool]:
    """Return the trial with the best BLEU within `budget` and True, or else the closest and False.

    A degenerate setting delays most words in a way that LAAL barely measures, so it is selected
    only if all settings are degenerate.
    """

    def compute_excess(trial: Trial, margin: float) -> tuple[int, float]:
        return trial.compute_budget_excess(budget, metrics, margin)

    trials = [trial for trial in trials if not trial.is_degenerate] or trials
    for margin in STANDARD_ERROR_MARGINS:
        if feasible := [trial for trial in trials if not any(compute_excess(trial, margin))]:
            return max(feasible, key=lambda trial: trial.bleu), True
    return min(trials, key=lambda trial: (compute_excess(trial, 0), -trial.bleu)), False


def select_pareto_frontier(trials: Sequence[Trial], max_count: int) -> list[Trial]:
    """Up to `max_count` trials that are Pareto-optimal in BLEU, LAAL and NE, spread over LAAL."""
    costs = [(-trial.bleu, trial.get_score("laal"), trial.get_score("ne")) for trial in trials]
    frontier = [
        trial
        for trial, cost in zip(trials, costs, strict=True)
        if not any(other != cost and all(map(operator.le, other, cost)) for other in costs)
    ]
    frontier.sort(key=lambda trial: trial.get_score("laal"))
    indices = {round(i * (len(frontier) - 1) / max(1, max_count - 1)) for i in range(max_count)}
    return [frontier[index] for index in sorted(indices)]


def try_settings(
    system: EvaluatedSystem,
    sweep: Sequence[DecodingValues],
    dev_set: EvaluationSet,
    scoring: ScoringSettings,
    shard: Shard,
    output_path: Path,
    paraphrases_path: Path | None = None,
) -> None:
    """Score a shard of `sweep` against the first reference, or jointly against all of them."""
    references = list(dev_set.references.values())[: None if scoring.joint_references else 1]
    paraphrases = (
        read_meteor_paraphrases(paraphrases_path, chain(*references)) if paraphrases_path else None
    )
    stream_dev_set, trials = _open_dev_streamer(system, dev_set, scoring), []
    shard_sweep = list(enumerate(sweep))[shard.shard_index :: shard.shard_count]
    for index, settings in track_progress(shard_sweep, "trying settings", len(shard_sweep)):
        sentences = list(map(ScoredSentence.with_references, stream_dev_set(settings), *references))
        summary, _ = evaluate_sentences(sentences, scoring, paraphrases)
        trials.append([index, asdict(Trial.from_summary(settings, summary))])
    write_json(output_path, {"trials": trials})


def _open_dev_streamer(
    system: EvaluatedSystem, dev_set: EvaluationSet, scoring: ScoringSettings
) -> Callable[[DecodingValues], Iterable[ScoredSentence]]:
    if speech := dev_set.speech:
        stream_speech = system.open_for_speech()
        references = next(iter(dev_set.references.values()))
        return lambda settings: segment_captions(
            speech,
            stream_speech(settings, speech.updates),
            dev_set.sources,
            references,
            scoring.language,
        )
    stream_text = system.open_for_text()
    return lambda settings: (
        ScoredSentence.from_trace(trace, scoring.speaking_rate)
        for trace in stream_text(settings, dev_set)
    )


def save_tuned_model(
    network_paths: Sequence[Path],
    policy: str,
    part_paths: Sequence[Path],
    budget: Budget,
    scoring: ScoringSettings,
    output_directory: Path,
    untuned_settings: DecodingValues,
) -> None:
    """Select one of the trials in `part_paths`, and write the model with it and tuning.json.

    `network_paths` is empty for a system without a network. `part_paths` is empty without a dev
    set: the model then keeps its stored settings, overridden by `untuned_settings`.
    """
    trials_by_index = dict(trial for path in part_paths for trial in read_json(path)["trials"])
    trials = [Trial(**trials_by_index[index]) for index in sorted(trials_by_index)]
    model = load_with_extras(network_paths) if network_paths else None
    chosen, is_within_budget = untuned_settings, None
    if trials:
        best, is_within_budget = select_trial(trials, budget, scoring.metrics)
        chosen = best.settings
        names = dict.fromkeys(("laal", "dal", "ne", "frozen", *budget))
        scores = ", ".join(f"{n} {best.get_score(n):.4g}" for n in names if n in best.scores)
        verdict = "chose"
        if not is_within_budget:
            limits = format_settings(budget)
            verdict = f"no non-degenerate setting is within the budget ({limits}); the nearest is"
        log.info(f"{verdict} {format_settings(chosen)}: on dev, BLEU {best.bleu:.1f}, {scores}")
    elif model and model.decoding.get("policy") == policy:
        stored = {name: value for name, value in model.decoding.items() if name != "policy"}
        chosen = stored | untuned_settings
    if model:
        replace(model, decoding={"policy": policy, **chosen}).save(output_directory)
    record = {"budget": budget, "within_budget": is_within_budget, "chosen": chosen}
    write_json(output_directory / TUNING_FILENAME, {**record, "trials": list(map(asdict, trials))})


def format_settings(settings: Mapping[str, Any]) -> str:
    """Return `name=value,...`, escaped so that it is also a valid filename."""

    def format_value(value: Any) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:g}" if isinstance(value, int | float) else quote(str(value), safe="")

    return ",".join(f"{name}={format_value(value)}" for name, value in settings.items()) or "plain"
