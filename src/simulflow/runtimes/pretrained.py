"""Answers a policy's requests with a pretrained model, for one stream or for a batch of them."""

import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Prefix

from simulflow.base.device import choose_device, get_compute_dtype
from simulflow.base.parallel import map_in_order
from simulflow.base.ragged import Array
from simulflow.errors import require, wrap_library_errors
from simulflow.models.model import Model
from simulflow.models.pretrained.loading import load_pretrained_network, load_state_dict
from simulflow.models.pretrained.vocabulary import PretrainedVocabulary
from simulflow.runtimes.batching import run_in_batches
from simulflow.runtimes.options import RuntimeOptions
from simulflow.runtimes.pretrained_protocol import BatchDecoder, DecoderInput
from simulflow.runtimes.ranking import MASKED_LOGIT, rank_logits
from simulflow.runtimes.requests import Decode, Encode, Step, Task
from simulflow.runtimes.t5_decoder import T5Decoder, is_supported_t5

CPU_STREAM_COUNT, GPU_STREAM_COUNT = 32, 256


class PretrainedMemory(NamedTuple):
    """The response to `Encode`. Its ids are native."""

    request: Encode
    source_ids: list[int]
    decoder_prefix: list[int]  # The decoder's input before the translation.
    encoded: Any = None  # The encoder's output, if the model has an encoder.


class PretrainedCache(NamedTuple):
    """It has no reference to its memory, since a cycle would delay the release of `states`."""

    decoder_prefix: list[int]  # The same list object as its memory's, which identifies that memory.
    token_ids: list[int]  # Native ids, beginning with `decoder_prefix`.
    states: Any  # The decoder's keys and values, or None.


def select_dtype(device: torch.device) -> torch.dtype:
    """Return the precision of the `torch` and `cuda` runtimes. T5 overflows float16."""
    has_bfloat16 = device.type == "cuda" and get_compute_dtype(device) == torch.bfloat16
    return torch.bfloat16 if has_bfloat16 else torch.float32


class PretrainedRuntime:
    """The `fast` runtime runs one stream per thread, unless it is batched. The others batch."""

    def __init__(self, model: Model, options: RuntimeOptions) -> None:
        assert isinstance(model.vocabulary, PretrainedVocabulary)
        self.vocabulary, self.template = model.vocabulary, model.vocabulary.template
        self.weights = model.weights
        reference, model_type = self.vocabulary.reference, self.vocabulary.config.model_type
        require(
            model.weights or not self.template.needs_prompt,
            f"{reference.name} has the architecture {model_type}, for which no translation prompt "
            "is known. Fine-tune it, or pass the prompt that it was trained on with --prompt. "
            "--prompt '{text}' passes the source text alone",
        )
        self.thread_count, self.clock = 1, None
        self.stream_count = GPU_STREAM_COUNT if options.uses_gpu else CPU_STREAM_COUNT
        if options.is_quantised and not options.batched:
            self.thread_count, self.stream_count = options.threads, 1
            self.clock = time.perf_counter if options.threads == 1 else time.thread_time
        self.device = choose_device(options.device_type, options.threads // self.thread_count)
        message = f"cannot run {reference.name}, whose architecture is {model_type}"
        with wrap_library_errors(message):
            self.decoder = self._create_decoder(options.is_quantised)
        self.logit_bias = torch.zeros(self.vocabulary.native_size, device=self.device)
        self.logit_bias[self.vocabulary.forbidden_ids] = MASKED_LOGIT
        # Any stream's cache has the prompt's prefix, which a new stream can reuse.
        self.latest_cache: PretrainedCache | None = None

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        if self.thread_count > 1:
            return map_in_order(lambda task: next(self._run([task])), tasks, self.thread_count)
        return self._run(tasks)

    def _create_decoder(self, is_quantised: bool) -> BatchDecoder:
        vocabulary = self.vocabulary
        has_t5_kernels = is_quantised and is_supported_t5(vocabulary.config)
        if has_t5_kernels and (state_dict := load_state_dict(vocabulary.reference, self.weights)):
            return T5Decoder(vocabulary.config, state_dict)
        from simulflow.runtimes.quantisation import quantise_network
        from simulflow.runtimes.transformers_decoder import TransformersDecoder

        # Quantisation converts one matrix at a time from the checkpoint's dtype.
        dtype = None if is_quantised and not self.weights else select_dtype(self.device)
        network = load_pretrained_network(vocabulary, self.weights, dtype).to(self.device)
        if is_quantised:
            quantise_network(network)
        return TransformersDecoder(network, self.device, self.template.stop_ids[:1] * 2)

    def _run[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return run_in_batches(tasks, self.stream_count, self._get_batch_key, self._answer_requests)

    def _get_batch_key(self, request: Encode | Decode) -> Hashable:
        if isinstance(request, Encode):
            return None
        is_continuation, cached_count = _continues_cache(request), 0
        if is_continuation and not self.decoder.allows_unequal_caches:
            cached_count = self._build_input(request).cached_count
        source_key = self.decoder.get_source_key(request.memory.encoded)
        return request.attention, source_key, is_continuation, cached_count

    @torch.inference_mode()
    def _answer_requests(self, requests: Sequence[Any]) -> list[Any]:
        return self._encode(requests) if isinstance(requests[0], Encode) else self._decode(requests)

    def _encode(self, requests: Sequence[Encode]) -> list[PretrainedMemory]:
        template, is_fine_tuned = self.template, bool(self.weights)
        sources = [self.vocabulary.to_native_source(r.source, is_fine_tuned) for r in requests]
        prompts = [template.prefix_ids + source + template.suffix_ids for source in sources]
        if not self.decoder.has_encoder:
            return list(map(PretrainedMemory, requests, sources, prompts))
        prefixes = [list(template.decoder_start_ids) for _ in requests]
        encoded = self.decoder.encode_sources(prompts)
        return list(map(PretrainedMemory, requests, sources, prefixes, encoded))

    def _build_input(self, request: Decode) -> DecoderInput:
        """A cache of an earlier source prefix supplies its token ids, and not its states."""
        memory, cache, scored_count = request.memory, request.cache, len(request.pieces)
        new_ids = list(map(self.vocabulary.to_native_id, request.pieces))
        if request.kept:
            kept_ids = cache.token_ids[len(cache.decoder_prefix) :][: request.kept - 1]
            token_ids = memory.decoder_prefix + kept_ids + new_ids
        else:
            token_ids = memory.decoder_prefix + new_ids[1:]
        if not (is_continuation := _continues_cache(request)):
            cache = None
            if self.decoder.allows_unequal_caches or self.stream_count == 1:
                state = memory.request.runtime_state
                cache = (state and state.prompt_cache) or self.latest_cache
        if cache is None or cache.states is None:
            return DecoderInput(token_ids, scored_count, memory.encoded)
        common_count = Prefix.similarity(cache.token_ids, token_ids)
        cached_count = min(common_count, len(token_ids) - scored_count)
        return DecoderInput(
            token_ids, scored_count, memory.encoded, cache.states, cached_count, not is_continuation
        )

    def _decode(self, requests: Sequence[Decode]) -> list[Step]:
        inputs, layer = list(map(self._build_input, requests)), requests[0].attention
        output = self.decoder.decode_batch(inputs, layer)
        require(
            layer is None or output.attention,
            f"there is no layer {layer}: the index is outside the model's attention layers",
        )
        query_ids = chain.from_iterable(request.following or request.pieces for request in requests)
        top_ids, top_probs, query_probs = rank_logits(
            output.logits.float(),
            self.logit_bias,
            list(map(self.vocabulary.to_native_id, query_ids)),
            max(request.candidates for request in requests),
        )
        steps, stop = [], 0
        for index, (request, row) in enumerate(zip(requests, inputs, strict=True)):
            memory, count = request.memory, request.candidates
            start, stop = stop, stop + row.scored_count
            cache = PretrainedCache(memory.decoder_prefix, row.token_ids, output.caches[index])
            if not self.decoder.has_encoder:
                self.latest_cache = cache
                if state := memory.request.runtime_state:
                    state.prompt_cache = cache
            candidates = self.vocabulary.convert_candidates(
                [ids[:count] for ids in top_ids[start:stop]],
                row.token_ids[len(memory.decoder_prefix) :],
                memory.source_ids,
            )
            probs = [row_probs[:count] for row_probs in top_probs[start:stop]]
            step = Step(cache, candidates, probs, query_probs[start:stop])
            if output.attention:
                step = step._replace(attention=self._map_attention(output.attention[index], memory))
            steps.append(step)
        return steps

    def _map_attention(self, weights: Array, memory: PretrainedMemory) -> Array:
        """Sum [positions, native prompt tokens] into [positions, source tokens].

        The two tokenisations can differ, so tokens are matched by their end offsets in the text.
        """
        vocabulary, source, native_ids = self.vocabulary, memory.request.source, memory.source_ids
        token_ends = list(accumulate(len(vocabulary.tokens[i].strip()) for i in source))
        native_ends = list(accumulate(len(vocabulary.native_texts[i].strip()) for i in native_ids))
        assignment = np.searchsorted(token_ends, native_ends)[:, None] == np.arange(len(source))
        start = len(self.template.prefix_ids)
        result: Array = weights[:, start : start + len(native_ids)] @ assignment
        return result


def _continues_cache(request: Decode) -> bool:
    """Whether the request's cache was computed for the request's memory."""
    cache = request.cache
    return cache is not None and cache.decoder_prefix is request.memory.decoder_prefix
