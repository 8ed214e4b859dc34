"""The requests that a policy makes of a runtime, and their responses.

A policy is a generator: it yields a request and is sent the response. The same policy code can
therefore run one stream at a time on a CPU, or hundreds of streams in a batch on a GPU. A `memory`
(the encoder's output) and a `cache` (the decoder's keys and values) are opaque to the policy.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from simulflow.base.ragged import Array
from simulflow.runtimes.parallel_requests import EditPlan, FillPlaceholders, PlanEdits


@dataclass
class RuntimeState:
    """What a runtime retains between the updates of one sentence."""

    prompt_cache: Any = None  # A decoder-only model's cache for the previous source prefix.


class Encode(NamedTuple):
    """Run the encoder on the token ids `source`. The response is their memory."""

    source: Sequence[int]
    image: Array | None = None
    runtime_state: RuntimeState | None = None


class Decode(NamedTuple):
    """Run the decoder. The response is a `Step`.

    Attributes:
        memory: The response to an `Encode`.
        pieces: The input token ids, which start with `bos` unless `kept` is positive.
        cache: The `cache` of an earlier step.
        kept: The number of leading positions of `cache` that precede `pieces`.
        candidates: The number of most probable tokens to return for each position.
        following: For each position, a next token whose probability is returned.
        attention: The index of a layer whose cross-attention is returned; -1 is the top layer.
    """

    memory: Any
    pieces: Sequence[int]
    cache: Any = None
    kept: int = 0
    candidates: int = 1
    following: Sequence[int] | None = None
    attention: int | None = None


class Step(NamedTuple):
    """The response to `Decode`. All fields but `cache` have a row for each input position.

    Attributes:
        cache: The decoder's state after all positions.
        best: The ids of the most probable next tokens, in descending order of probability.
        probs: Their probabilities.
        following: The probability of the token in `Decode.following`.
        missing_probs: A LevT's probability that the source prefix accounts for a further token.
        attention: The cross-attention [position, source token], averaged over the heads.
    """

    cache: Any
    best: list[list[int]]
    probs: list[list[float]]
    following: list[float]
    missing_probs: Sequence[float] = ()
    attention: Array | None = None


# For each token of a draft, the probabilities of deleting it and of inserting before it.
type EditProbs = Sequence[Sequence[float]]


class Edit(NamedTuple):
    """Decode a whole draft, with `decode.following` set, and run a LevT's edit layer on it.

    The response is the `Step` and the `EditProbs`.
    """

    decode: Decode
    deletion_bias: float = 0.0
    placeholder_bias: float = 0.0


class Gate(NamedTuple):
    """Decode one position. The response is the `Step`, and GSiMT's probability of writing."""

    decode: Decode
    lower_source_length: int  # The number of source tokens that the layers below the top read.


class Refine(NamedTuple):
    """Run one round of fairseq's deletion, insertion and filling. The response is the new draft."""

    memory: Any
    draft: list[int]
    eos_penalty: float


class Translate(NamedTuple):
    """Call a black-box system. The response is the token ids of its whole translation."""

    source: Sequence[int]
    committed: Sequence[int] = ()


type Request = Encode | Decode | Edit | Gate | PlanEdits | FillPlaceholders | Refine | Translate
# Yields a request or a list of them, is sent the response or a list of them, and returns a T.
type Task[T] = Generator[Request | list[Decode], Any, T]


@overload
def submit_request(request: Decode) -> Task[Step]: ...
@overload
def submit_request(request: list[Decode]) -> Task[list[Step]]: ...
@overload
def submit_request(request: Edit) -> Task[tuple[Step, EditProbs]]: ...
@overload
def submit_request(request: Gate) -> Task[tuple[Step, float]]: ...
@overload
def submit_request(request: PlanEdits) -> Task[EditPlan]: ...
@overload
def submit_request(request: FillPlaceholders) -> Task[list[tuple[int, float]]]: ...
@overload
def submit_request(request: Refine | Translate) -> Task[list[int]]: ...
def submit_request(request: Request | list[Decode]) -> Task[Any]:
    """`yield from submit_request(request)` is `yield request` with a typed response."""
    return (yield request)


def count_decoder_passes[T](task: Task[T]) -> Task[tuple[T, int]]:
    """Return the result of `task`, and the number of its requests that ran a decoder."""
    response, pass_count = None, 0
    try:
        while True:
            request = task.send(response)
            if isinstance(request, list):
                pass_count += len(request)
            elif not isinstance(request, Encode | Translate):
                pass_count += 1
            response = yield request
    except StopIteration as stop:
        return stop.value, pass_count
