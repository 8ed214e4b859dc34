"""Saves a tiny random COMET model to the directory in argv[1]. Runs in COMET's environment.

It then prints the score of each sample on standard input, computed without batching.
"""

import functools
import json
import string
import sys
from pathlib import Path

import pytorch_lightning
import tokenizers
import torch
import transformers
import yaml

vars(functools)["_HashedSeq"] = tuple  # As in comet_worker.py.
from comet.models import RegressionMetric  # noqa: E402

model_directory = Path(sys.argv[1])
tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *string.ascii_letters]
tokeniser = tokenizers.Tokenizer(tokenizers.models.Unigram([(token, -1.0) for token in tokens], 3))
tokeniser.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
transformers.XLMRobertaTokenizerFast(tokenizer_object=tokeniser).save_pretrained(
    model_directory / "encoder"
)
shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
transformers.XLMRobertaConfig(vocab_size=len(tokens), **shape).save_pretrained(
    model_directory / "encoder"
)
torch.manual_seed(0)
model = RegressionMetric(
    pretrained_model=str(model_directory / "encoder"),
    hidden_sizes=[8],
    load_pretrained_weights=False,
).eval()
settings = {
    name: value for name, value in model.hparams.items() if name != "load_pretrained_weights"
}
(model_directory / "hparams.yaml").write_text(yaml.dump(settings))
(model_directory / "checkpoints").mkdir()
checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": settings}
checkpoint["pytorch-lightning_version"] = pytorch_lightning.__version__
torch.save(checkpoint, model_directory / "checkpoints/model.ckpt")
samples = json.load(sys.stdin)
print([model(**model.prepare_sample([sample], "predict")).score.item() for sample in samples])
