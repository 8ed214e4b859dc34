"""`reta`: re-translates each prefix with an autoregressive network (Arivazhagan et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from simulflow.errors import require
from simulflow.runtimes.requests import Decode, Task, submit_request
from simulflow.streaming.policy import Grid, policy
from simulflow.streaming.search import GreedySearch
from simulflow.streaming.state import StreamState
from simulflow.streaming.waiting import Waiting

RESCORERS = ("language_model", "autoencoder", "dictionary")
SWEEP: list[Grid] = [
    {"confidence": [0, 0.3, 0.35, 0.45], "bias": [0.15, 0.3, 0.4]},
    {"confidence": [0.3], "bias": [0.3, 0.5], "beam": [4]},
    {"confidence": [0], "bias": [0.2], "mask": [1, 3]},
    {"confidence": [0], "bias": [0.2], "dynamic_mask": [1]},
    {"confidence": [0.3], "agreement": [1, 2]},
]
# For networks that are not trained on prefixes.
FULL_SENTENCE_SWEEP: list[Grid] = [{"whole": [1], "beam": [1, 5]}]


def build_rescoring_sweep(is_full_sentence: bool) -> list[Grid]:
    """Return grids that try beam search without a re-scorer, and with each one alone."""
    search: Grid = {"confidence": [0.3], "bias": [0.3], "beam": [4]}
    if is_full_sentence:
        search = {"whole": [1], "beam": [5]}
    weights = zip(RESCORERS, ([0.05, 0.2], [0.3, 1], [0.3, 1]), strict=True)
    return [search, *({**search, name: values} for name, values in weights)]


@dataclass(frozen=True)
class RetranslationSettings(Waiting):
    confidence: float = 0.4
    bias: float = 0.0
    beam: int = 1
    language_model: float = 0.0
    autoencoder: float = 0.0
    dictionary: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fractions("bias")
        require(1 <= self.beam <= 64, "beam must be from 1 to 64")
        require(self.beam > 1 or not self.needs_rescorers, "re-scoring needs a beam of 2 or more")

    @property
    def rescorer_weights(self) -> list[float]:
        return [getattr(self, name) for name in RESCORERS]

    @property
    def needs_rescorers(self) -> bool:
        return any(self.rescorer_weights)


@policy(RetranslationSettings, SWEEP)
def reta(state: StreamState, settings: RetranslationSettings) -> Task[list[int]]:
    memory = yield state.encode()
    if settings.beam > 1:
        token_ids = yield from _run_beam_search(state, settings, memory)
        if not settings.has_timed_out(state, token_ids):
            return token_ids
    search = GreedySearch(state, settings, memory, settings.bias)
    return (yield from search.verify_and_extend(state.screen))


class _BeamHypothesis(NamedTuple):
    log_prob: float
    token_ids: list[int]
    token_probs: list[float]
    cache: Any


def _run_beam_search(
    state: StreamState, settings: RetranslationSettings, memory: Any
) -> Task[list[int]]:
    """Biased beam search. The best hypothesis is cut before the first word that must wait."""
    width, displayed, eos = settings.beam, state.screen, state.eos
    beam, finished = [_BeamHypothesis(0.0, [], [], None)], list[_BeamHypothesis]()
    candidate_count = max(width, state.candidates)
    while beam and len(finished) < width:
        position = len(beam[0].token_ids)
        next_displayed_id = displayed[position] if position < len(displayed) else eos
        preferred_ids = [
            next_displayed_id if hypothesis.token_ids == displayed[:position] else eos
            for hypothesis in beam
        ]
        requests = [
            Decode(memory, ids[-1:] or [state.bos], cache, position, candidate_count, [preferred])
            for (_, ids, _, cache), preferred in zip(beam, preferred_ids, strict=True)
        ]
        steps, extensions = (yield from submit_request(requests)), []
        for (log_prob, ids, probs, _), preferred_id, step in zip(
            beam, preferred_ids, steps, strict=True
        ):
            bias = 0.0 if preferred_id == eos else settings.bias
            if position < state.locked:
                bias = 1.0
            candidates = dict(zip(step.best[0], step.probs[0], strict=True))
            candidates[preferred_id] = step.following[0]
            for token_id, unbiased_prob in candidates.items():
                prob = (1 - bias) * unbiased_prob + bias * (token_id == preferred_id)
                if prob > 0 and state.is_allowed(position, token_id):
                    total = log_prob + math.log(prob)
                    extensions.append(
                        _BeamHypothesis(total, [*ids, token_id], [*probs, prob], step.cache)
                    )
        extensions.sort(key=lambda hypothesis: -hypothesis.log_prob)
        beam = []
        for hypothesis in extensions[: width - len(finished)]:
            has_ended = hypothesis.token_ids[-1] == eos or not state.can_extend(
                hypothesis.token_ids
            )
            (finished if has_ended else beam).append(hypothesis)
    if not finished:
        return displayed
    _, token_ids, probs, _ = _select_best_hypothesis(state, settings, finished)
    kept_count = Prefix.similarity(token_ids, displayed)
    for position, (token_id, prob) in enumerate(zip(token_ids, probs, strict=True)):
        if token_id == eos or (
            position >= kept_count
            and settings.should_wait(state, token_id, prob, position == kept_count)
        ):
            return token_ids[:position]
    return token_ids


def _select_best_hypothesis(
    state: StreamState, settings: RetranslationSettings, hypotheses: list[_BeamHypothesis]
) -> _BeamHypothesis:
    """Rank by mean log-probability, plus the weighted re-scorers once the source is complete."""
    scores = np.array([item.log_prob / len(item.token_ids) for item in hypotheses])
    if settings.needs_rescorers and state.complete:
        from simulflow.streaming.rescoring import Rescorers

        rows = [hypothesis.token_ids for hypothesis in hypotheses]
        features = Rescorers(state.backend).score_hypotheses(state.source, rows)
        scores += features @ settings.rescorer_weights
    return hypotheses[int(scores.argmax())]
