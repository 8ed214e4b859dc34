"""A Whisper model with random weights, and scripted predictions that imitate real speech.

Random weights write no sensible text, so the search would do an arbitrary amount of work. The
benchmark runs every pass in full, and then replaces the predictions with those of a script: a
speaker of constant speed, some of whose tokens are uncertain or are revised by later audio.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from simulflow.speech.recognisers.whisper.encoder import TAIL_FRAMES
from simulflow.speech.recognisers.whisper.requests import (
    CacheHandle,
    DecodeTree,
    TokenConstraint,
    TokenPrediction,
)
from simulflow.speech.recognisers.whisper.transcriber import WhisperTranscriber
from simulflow.speech.settings import FRAME_SAMPLES

EOS, VARIANT_COUNT = 50_257, 4  # Token `VARIANT_COUNT * n + v` is variant v of the n-th of a talk.
TOKEN_FRAMES, UNSTABLE_FRAMES = 11, 40
CERTAIN, UNCERTAIN = [-0.05, -6.0, -7.0, -8.0], [-0.5, -1.4, -2.6, -6.0]
AFTER_ERROR = [-0.9, -6.0, -7.0, -8.0]
SPECIAL_NAMES = "endoftext startoftranscript en de translate transcribe startofprev notimestamps"


def save_random_whisper(directory: Path, is_tiny: bool, device: str) -> None:
    """Write a model of the shape of whisper-large-v3-turbo, or a narrow one, to `directory`."""
    width, head_count, layer_count = (32, 2, 2) if is_tiny else (1280, 20, 32)
    shape = {"attention_heads": head_count, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        vocab_size=51_866,
        num_mel_bins=128,
        d_model=width,
        encoder_layers=layer_count,
        decoder_layers=4,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in shape.items()},
    )
    torch.manual_seed(0)
    with torch.device(device):
        network = transformers.WhisperForConditionalGeneration(config)
    network.half().save_pretrained(directory)
    heads = [[layer, head % head_count] for layer in (2, 3) for head in (3, 6, 11)]
    transformers.GenerationConfig(alignment_heads=heads).save_pretrained(directory)
    transformers.WhisperFeatureExtractor(feature_size=128).save_pretrained(directory)
    tokenizer = Tokenizer(models.BPE({_spell_token(token): token for token in range(EOS)}, []))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL_NAMES.split()])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)


def _spell_token(token: int) -> str:
    """Five tokens make three words, and 25 a sentence. Digits would count as a number read out."""
    index = token // VARIANT_COUNT
    letters = "".join("abcdefghij"[int(digit)] for digit in str(token))
    return "Ġ" * (index % 5 not in (1, 3)) + letters + "." * (index % 25 == 23)


def script_predictions(
    requests: Sequence[DecodeTree], transcribers: dict[CacheHandle, WhisperTranscriber]
) -> list[list[TokenPrediction]]:
    """Return the script's answers to `requests`."""
    answers = []
    for request in requests:
        if request.constraints == [TokenConstraint.LANGUAGE]:
            answers.append([TokenPrediction([EOS], [-1.0], 0)])
            continue
        first_frame = transcribers[request.cache].window.start_sample // FRAME_SAMPLES
        frame_count = request.cache.frame_count - TAIL_FRAMES
        scored_tokens = request.token_ids[-len(request.constraints) :]
        answers.append([_predict_next(token, first_frame, frame_count) for token in scored_tokens])
    return answers


def _predict_next(token: int, first_frame: int, frame_count: int) -> TokenPrediction:
    index, variant = divmod(token, VARIANT_COUNT)
    index, variant = (index + 1, variant) if token < EOS else (first_frame // TOKEN_FRAMES + 1, 0)
    frame = max(0, index * TOKEN_FRAMES - first_frame)
    tokens = list(range(index * VARIANT_COUNT, (index + 1) * VARIANT_COUNT))
    if frame >= frame_count:
        return TokenPrediction([EOS, *tokens[1:]], CERTAIN, frame_count - 1)
    if variant:
        return TokenPrediction([*tokens[variant:], *tokens[:variant]], AFTER_ERROR, frame)
    if frame > frame_count - UNSTABLE_FRAMES and index % 3 == 0:
        return TokenPrediction(tokens[::-1], UNCERTAIN, frame)
    return TokenPrediction(tokens, UNCERTAIN if index % 4 == 0 else CERTAIN, frame)
