"""Source words a second of batched streaming, for a pretrained architecture with random weights.

Random weights never end a sentence, so a fixed policy stands in for `edit`: at each source word it
encodes the prefix, verifies the displayed tokens in one pass, and appends tokens in two more.
"""

import argparse
import random
import tempfile
import time

import tokenizers
import torch
import transformers

import simulflow
from simulflow.models.settings import BOS
from simulflow.runtimes.requests import Decode, Encode, RuntimeState

SHAPES = {
    "flan-t5-base": transformers.T5Config(
        d_model=768,
        d_ff=2048,
        num_layers=12,
        num_heads=12,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
    ),
    "t5-small": transformers.T5Config(decoder_start_token_id=0),
    "smollm2-135m": transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    ),
}
WORDS = [f"w{index}" for index in range(1000)]


def save_random_model(config, directory, device):
    vocabulary = [(token, -1.0) for token in ("<unk>", "</s>", "▁", *(f"▁{w}" for w in WORDS))]
    tokeniser = tokenizers.Tokenizer(tokenizers.models.Unigram(vocabulary, unk_id=0))
    tokeniser.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokeniser.decoder = tokenizers.decoders.Metaspace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokeniser, eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(directory)
    kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    with torch.device(device):
        network = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    network.to(torch.bfloat16).save_pretrained(directory)


def stream_sentence(source):
    runtime_state = RuntimeState()
    for count in range(1, len(source) + 1):
        memory = yield Encode(source[:count], None, runtime_state)
        step = yield Decode(memory, [BOS, *source[:count]])
        for index in (1, 2):
            step = yield Decode(memory, source[:1], step.cache, count + index)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shapes", nargs="+", choices=SHAPES)
parser.add_argument("--runtime", default="cuda", choices=["fast", "torch", "cuda"])
parser.add_argument("--sentences", type=int, default=512)
arguments = parser.parse_args()
is_cuda = arguments.runtime == "cuda"
clock = time.perf_counter if is_cuda else time.process_time

for shape in arguments.shapes:
    with tempfile.TemporaryDirectory() as directory:
        save_random_model(SHAPES[shape], directory, "cuda" if is_cuda else "cpu")
        backend = simulflow.load(
            directory, 1, arguments.runtime, prompt="w1 w2 w3 {text} w4"
        ).backend
        rng = random.Random(0)
        sentences = [rng.choices(WORDS, k=rng.randint(10, 30)) for _ in range(arguments.sentences)]
        sources = list(map(backend.tokeniser.encode, sentences))
        list(backend.runtime.run_tasks(stream_sentence(source[:2]) for source in sources[:4]))
        start = clock()
        list(backend.runtime.run_tasks(map(stream_sentence, sources)))
        rate = sum(map(len, sources)) / (clock() - start)
    memory = f", peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if is_cuda else ""
    print(f"{shape}, {arguments.runtime}: {rate:.1f} source words a second{memory}", flush=True)
