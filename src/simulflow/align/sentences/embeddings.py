"""Multilingual sentence embeddings as further evidence for sentence alignment."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from simulflow.base.hub import is_hub_name, resolve_snapshot
from simulflow.base.ragged import Array
from simulflow.errors import require, require_extra, wrap_library_errors

with require_extra("huggingface"):
    import transformers

BATCH_SIZE = 32
MAX_TOKENS = 128


class SentenceEncoder:
    """Averages the last layer of a transformers encoder, as most sentence encoders do."""

    def __init__(self, name: str, threads: int) -> None:
        """`name` is a model on the hub, or a directory. No code of its repository is run."""
        directory = resolve_snapshot(name) if is_hub_name(name) else Path(name).expanduser()
        require(directory.is_dir(), f"the embedding model {name} does not exist")
        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        options: dict[str, Any] = {"trust_remote_code": False}
        with wrap_library_errors(f"cannot use {name} as a sentence encoder"):
            self.tokeniser = transformers.AutoTokenizer.from_pretrained(directory, **options)
            self.network = transformers.AutoModel.from_pretrained(directory, **options).float()
            self.embed_sentences(["a"])

    @torch.inference_mode()
    def embed_sentences(self, texts: list[str]) -> Array:
        """Return [sentences, width]. Sentences of similar length share a batch."""
        order = np.argsort(list(map(len, texts)), kind="stable")
        embeddings = np.empty((len(texts), self.network.config.hidden_size), np.float32)
        options = {"padding": True, "truncation": True, "max_length": MAX_TOKENS}
        for start in range(0, len(texts), BATCH_SIZE):
            indices = order[start : start + BATCH_SIZE]
            inputs = self.tokeniser([texts[i] for i in indices], return_tensors="pt", **options)
            states = self.network(**inputs).last_hidden_state
            mask = inputs["attention_mask"][..., None]
            embeddings[indices] = ((states * mask).sum(1) / mask.sum(1)).numpy()
        return embeddings
