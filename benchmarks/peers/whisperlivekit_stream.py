"""WhisperLiveKit on one thread. Each line of input names a file with a second of samples, and each
line of output has the committed text and the CPU time. An empty line ends the talk."""

import json
import logging
import sys
import time
from pathlib import Path

import ctranslate2
import numpy as np
import torch
from whisperlivekit.core import TranscriptionEngine, online_factory

model, language, policy, directory = sys.argv[1:]
results, sys.stdout = sys.stdout, sys.stderr
logging.disable()
torch.set_num_threads(1)
converted = str(Path(directory, "converted"))
copied_files = ["tokenizer.json", "preprocessor_config.json"]
converter = ctranslate2.converters.TransformersConverter(model, copy_files=copied_files)
converter.convert_frame(converted, quantization="int8", force=True)
paths = {"model_path": converted}
if policy == "simulstreaming":  # Its AlignAtt decodes in torch.
    paths = {"encoder_model_path": converted, "decoder_model_path": model}
engine = TranscriptionEngine(
    backend="faster-whisper",
    backend_policy=policy,
    lan=language,
    warmup_file="",
    vac=False,
    **paths,
)
online, audio_seconds = online_factory(engine.args, engine.asr), 0.0
for line in sys.stdin:
    samples = np.load(line.strip()) if line.strip() else None
    start_time = time.process_time()
    if samples is None:
        words, _ = online.finish() if policy == "localagreement" else online.start_silence()
    else:
        audio_seconds += len(samples) / 16000
        online.insert_audio_chunk(samples, audio_seconds)
        words, _ = online.process_iter()
    cpu_seconds = time.process_time() - start_time
    print(json.dumps(["".join(word.text for word in words), cpu_seconds]), file=results, flush=True)
