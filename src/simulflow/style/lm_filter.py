"""Rejecting ungrammatical edits with a pretrained causal or masked language model.

An edit is rejected if it lowers the log-probability of its context and of the edited tokens by
MAX_LOG_PROB_LOSS in total. A gain on the edited tokens does not offset a loss on the context.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from rapidfuzz.distance import Postfix, Prefix

from simulflow.errors import require
from simulflow.models.pretrained.loading import replace_nonstandard_layers
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.runtimes.quantisation import quantise_network

MAX_LOG_PROB_LOSS = 3.0  # In nats.
LEFT_CONTEXT_TOKENS, RIGHT_CONTEXT_TOKENS = 14, 8
# A masked model needs one batch row per scored token, so it scores only this many on each side.
MASKED_CONTEXT_TOKENS = 2


class LanguageModelFilter:
    def __init__(self, reference: PretrainedReference) -> None:
        require(
            not reference.load_component("AutoConfig").is_encoder_decoder,
            f"{reference.name} is an encoder-decoder. Name a causal or a masked language model",
        )
        self.tokeniser = reference.load_component("AutoTokenizer")
        self.tokeniser.split_special_tokens = True
        is_masked = self.tokeniser.mask_token_id is not None
        loader = "AutoModelForMaskedLM" if is_masked else "AutoModelForCausalLM"
        self.network = reference.load_component(
            loader, dtype=torch.float32, attn_implementation="eager"
        )
        replace_nonstandard_layers(self.network.requires_grad_(False).eval())
        quantise_network(self.network)
        self._score = lru_cache(1 << 14)(self._score_masked if is_masked else self._score_causal)

    def is_edit_allowed(self, old: str, new: str, is_contraction: bool) -> bool:
        """Whether `new`, which differs from `old` in one span, is probable enough.

        If `is_contraction`, only the context is scored, since contractions are rare in writing.
        """
        sequences = self.tokeniser([old, new], add_special_tokens=False)["input_ids"]
        prefix_length = Prefix.similarity(*sequences)
        suffix_length = Postfix.similarity(*(token_ids[prefix_length:] for token_ids in sequences))
        left_trim = max(0, prefix_length - LEFT_CONTEXT_TOKENS)
        right_trim = max(0, suffix_length - RIGHT_CONTEXT_TOKENS)
        context_scores, span_scores = [], []
        for token_ids in sequences:
            window = tuple(token_ids[left_trim : len(token_ids) - right_trim])
            span = slice(prefix_length - left_trim, len(token_ids) - suffix_length - left_trim)
            log_probs = self._score(window, span.start, span.stop)
            span_scores.append(sum(log_probs[span]))
            context_scores.append(sum(log_probs) - span_scores[-1])
        span_loss = 0 if is_contraction else max(0, span_scores[0] - span_scores[1])
        return context_scores[0] - context_scores[1] + span_loss < MAX_LOG_PROB_LOSS

    @torch.inference_mode()
    def _score_causal(self, token_ids: Sequence[int], start: int, _stop: int) -> list[float]:
        """Return the log-probability of each token from index `start` on, and 0 before it."""
        if start == len(token_ids):
            return [0.0] * start
        bos_id = self.tokeniser.bos_token_id or self.tokeniser.eos_token_id or 0
        inputs, scored_count = torch.tensor([[bos_id, *token_ids[:-1]]]), len(token_ids) - start
        logits = self.network(inputs, use_cache=False, logits_to_keep=scored_count).logits[0]
        return [0.0] * start + _gather_log_probs(logits, token_ids[start:])

    @torch.inference_mode()
    def _score_masked(self, token_ids: Sequence[int], start: int, stop: int) -> list[float]:
        """Return the pseudo-log-likelihoods (Salazar et al. 2020) of the tokens in and near
        `start:stop`, and 0 for earlier tokens."""
        indices = range(
            max(0, start - MASKED_CONTEXT_TOKENS), min(len(token_ids), stop + MASKED_CONTEXT_TOKENS)
        )
        input_ids = [self.tokeniser.cls_token_id, *token_ids, self.tokeniser.sep_token_id]
        inputs, columns = torch.tensor([input_ids] * len(indices)), [index + 1 for index in indices]
        inputs[range(len(indices)), columns] = self.tokeniser.mask_token_id
        logits = self.network(inputs).logits[range(len(indices)), columns]
        log_probs = _gather_log_probs(logits, token_ids[indices.start : indices.stop])
        return [0.0] * indices.start + log_probs


def _gather_log_probs(logits: torch.Tensor, token_ids: Sequence[int]) -> list[float]:
    return logits.log_softmax(-1)[range(len(token_ids)), list(token_ids)].tolist()


@cache
def load_language_model_filter(name: str, revision: str | None) -> LanguageModelFilter:
    return LanguageModelFilter(PretrainedReference(name, revision=revision))
