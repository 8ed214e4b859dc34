"""Runs in COMET's environment: replaces the samples in a JSON file with their scores."""

import functools
import json
import sys
from pathlib import Path

import torch

if __name__ == "__main__":
    vars(functools)["_HashedSeq"] = tuple  # COMET imports this, which Python has removed.
    from comet import download_model, load_from_checkpoint

    name, samples_path = sys.argv[1], Path(sys.argv[2])
    directory = Path(name).expanduser()
    checkpoint = (
        directory / "checkpoints/model.ckpt" if directory.is_dir() else download_model(name)
    )
    gpu_count = int(torch.cuda.is_available())
    prediction = load_from_checkpoint(str(checkpoint)).predict(
        json.loads(samples_path.read_text()),
        batch_size=16,
        gpus=gpu_count,
        progress_bar=False,
        num_workers=0,
    )
    samples_path.write_text(json.dumps(prediction.scores))
