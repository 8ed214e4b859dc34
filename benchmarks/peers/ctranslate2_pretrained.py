"""Greedy re-translation with CTranslate2 in int8. For each line of input, which holds a sentence's
prompted prefixes, it prints their times and the last translation."""

import json
import sys
import time
from pathlib import Path

import ctranslate2
import transformers

model, directory = sys.argv[1], Path(sys.argv[2], "converted")
ctranslate2.converters.TransformersConverter(model).convert(str(directory), quantization="int8")
tokeniser = transformers.AutoTokenizer.from_pretrained(model)
translator = ctranslate2.Translator(str(directory), compute_type="int8", intra_threads=1)
for line in sys.stdin:
    times = []
    for prefix in json.loads(line):
        start_time = time.process_time()
        source = tokeniser.convert_ids_to_tokens(tokeniser.encode(prefix))
        limit = 2 * len(source) + 10
        (result,) = translator.translate_batch([source], beam_size=1, max_decoding_length=limit)
        text = tokeniser.decode(tokeniser.convert_tokens_to_ids(result.hypotheses[0]))
        times.append(1000 * (time.process_time() - start_time))
    print(json.dumps([times, text]), flush=True)
