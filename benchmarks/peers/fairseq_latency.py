"""Greedy re-translation with fairseq. Reads a job from latency.py, and prints the times."""

import json
import logging
import sys
from argparse import Namespace

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator
from retranslate import time_prefixes

logging.disable()
torch.set_num_threads(1)
job, dictionary = json.load(sys.stdin), Dictionary()
for token_id in range(4, job["vocabulary_size"]):
    dictionary.add_symbol(str(token_id))
settings = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {
        "embed_dim": job["width"],
        "ffn_embed_dim": job["feed_forward"],
        "attention_heads": job["heads"],
        "layers": job[f"{side}_layers"],
    }.items()
}
task = Namespace(source_dictionary=dictionary, target_dictionary=dictionary)
model = TransformerModel.build_model(Namespace(**settings), task).eval()
generator = SequenceGenerator([model], dictionary, beam_size=1)


def translate(source, length):
    generator.min_len = generator.max_len_b = length
    tokens = torch.tensor([[*source, dictionary.eos()]])
    sample = {"net_input": {"src_tokens": tokens, "src_lengths": torch.tensor([tokens.shape[1]])}}
    return generator.generate([model], sample)[0][0]["tokens"].tolist()


print(json.dumps({"fairseq": time_prefixes(job, translate)}))
