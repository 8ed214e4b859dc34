"""The default runtime: one stream at a time per CPU thread, in int8, without torch."""

import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from simulflow.base.parallel import map_in_order
from simulflow.base.ragged import Array
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.models.settings import IMAGE_PROJECTION_KEY
from simulflow.runtimes import forward
from simulflow.runtimes.heads import add_head_outputs, compute_edit_probs, compute_missing_probs
from simulflow.runtimes.parallel_levt import FastParallelLevt
from simulflow.runtimes.requests import Decode, Edit, Encode, Gate, Step, Task


class DecoderPass(NamedTuple):
    """The result of `forward.decode_tokens`."""

    cache: Array
    attention: Array
    position_outputs: tuple[Array, ...]


@dataclass
class EncoderMemory:
    keys_values: Array  # [decoder layer, source token, 2W]
    # For the last edited draft: each position's (token, following, candidate count), and the pass.
    draft_inputs: Sequence[tuple[int, int, int]] = ()
    draft_pass: DecoderPass | None = None


class _LazySequence(Sequence[Any]):
    """Defers the edit layer, which a policy does not read if the token head accepts the draft."""

    def __init__(self, compute: Callable[[], list[Any]]) -> None:
        self.compute = compute
        self.computed: list[Any] | None = None

    def __getitem__(self, index: Any) -> Any:
        if self.computed is None:
            self.computed = self.compute()
        return self.computed[index]

    def __len__(self) -> int:
        return len(self[:])


class FastRuntime:
    def __init__(self, model: Model, threads: int = 1) -> None:
        self.network, self.threads = forward.quantise_model(model), threads
        # Thread time excludes the wait for the GIL.
        self.clock = time.perf_counter if threads == 1 else time.thread_time
        self.traits = KINDS[model.kind]
        self.image_projection = model.weights.get(IMAGE_PROJECTION_KEY)
        self.no_image = np.zeros(
            (int(self.image_projection is not None), model.architecture.width), np.float32
        )
        self.handlers: dict[type, Callable[[Any], Any]] = {
            Encode: self._answer_encode,
            Decode: self._answer_decode,
            Edit: self._answer_edit,
            Gate: self._answer_decode,
            list: lambda requests: list(map(self.answer_request, requests)),
        }
        if self.traits.has_placeholders:
            self.handlers |= FastParallelLevt(model, self.network).handlers

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return map_in_order(self._run_task, tasks, self.threads)

    def _run_task[T](self, task: Task[T]) -> T:
        response = None
        try:
            while True:
                response = self.answer_request(task.send(response))
        except StopIteration as stop:
            result: T = stop.value
            return result

    def answer_request(self, request: Any) -> Any:
        return self.handlers[type(request)](request)

    def _answer_encode(self, request: Encode) -> EncoderMemory:
        source, image_states = np.array(request.source), self._project_image(request.image)
        return EncoderMemory(
            forward.encode_source(
                self.network, source, image_states, self.traits.has_causal_encoder
            )
        )

    def _answer_decode(self, request: Decode | Gate) -> Any:
        decode, lower_source_length = (request, 0) if isinstance(request, Decode) else request
        decoder_pass = self._run_decoder(decode, lower_source_length)
        return add_head_outputs(
            request, self._build_step(decode, decoder_pass), decoder_pass.position_outputs[-1]
        )

    def _answer_edit(self, request: Edit) -> Any:
        """The decoder is causal, so a revised draft is decoded only from its first change on."""
        decode, memory = request.decode, request.decode.memory
        token_ids, following = decode.pieces, decode.following or decode.pieces
        candidates = decode.candidates
        inputs = [(*pair, candidates) for pair in zip(token_ids, following, strict=True)]
        common_count = sum(takewhile(bool, map(operator.eq, memory.draft_inputs, inputs[:-1])))
        previous = memory.draft_pass
        if previous and common_count and decode.attention is None:
            suffix, suffix_following = token_ids[common_count:], following[common_count:]
            suffix_pass = self._run_decoder(
                Decode(memory, suffix, previous.cache, common_count, candidates, suffix_following)
            )
            pairs = zip(previous.position_outputs, suffix_pass.position_outputs, strict=True)
            decoder_pass = suffix_pass._replace(
                position_outputs=tuple(np.concatenate([a[:common_count], b]) for a, b in pairs)
            )
        else:
            decoder_pass = self._run_decoder(decode)
        memory.draft_inputs, memory.draft_pass = inputs, decoder_pass

        def compute_edits() -> Any:
            states, _, probs, following_probs, head_logits = decoder_pass.position_outputs
            logits = forward.run_edit_layer(
                self.network, states, probs, following_probs, head_logits
            )
            return compute_edit_probs(
                logits, request.deletion_bias, request.placeholder_bias
            ).tolist()

        return self._build_step(decode, decoder_pass), _LazySequence(compute_edits)

    def _run_decoder(self, decode: Decode, lower_source_length: int = 0) -> DecoderPass:
        memory, token_ids, past, past_length, candidates, following, layer = decode
        keys_values, input_ids = memory.keys_values, np.array(token_ids)
        following_ids = input_ids if following is None else np.array(following)
        layer = -1 if layer is None else layer % len(keys_values)
        past = past if past_length else keys_values
        return DecoderPass(
            *forward.decode_tokens(
                self.network,
                keys_values,
                input_ids,
                past,
                past_length,
                candidates,
                following_ids,
                lower_source_length,
                layer,
            )
        )

    def _build_step(self, decode: Decode, decoder_pass: DecoderPass) -> Step:
        _, *rankings, head_logits = decoder_pass.position_outputs
        best_ids, probs, following_probs = map(np.ndarray.tolist, rankings)
        missing_probs = (
            compute_missing_probs(head_logits).tolist() if self.traits.has_edit_layer else ()
        )
        attention = None
        if decode.attention is not None:
            source = slice(len(self.no_image), decode.memory.keys_values.shape[1])
            attention = decoder_pass.attention[..., source].mean(1)
        return Step(decoder_pass.cache, best_ids, probs, following_probs, missing_probs, attention)

    def _project_image(self, image: Array | None) -> Array:
        if image is None or self.image_projection is None:
            return self.no_image
        features = image[-1].astype(np.float32)
        normalised = (features - features.mean()) / np.sqrt(features.var() + 1e-5)
        return np.asarray(normalised[None] @ self.image_projection.T)
