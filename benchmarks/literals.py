"""Counts the sentences that literal processing harms and helps, against `literals=False`.

Sentences come from WMT news and Europarl, have at most 40 words, and have a digit or a character
that the model's vocabulary lacks. Even lines form the dev split, and odd lines the test split.
Each is translated whole. A changed translation is *harmed* if its chrF falls by more than
`CHRF_MARGIN`, or if it has more literal errors: numbers, addresses and names of the reference that
it lacks, and numbers that neither source nor reference has. Otherwise it is *helped* if the
opposite holds.
"""

import argparse
import json
import random
import re
from collections import Counter
from dataclasses import replace
from itertools import batched
from pathlib import Path

from common import DATA_DIRECTORY
from sacrebleu import corpus_chrf, sentence_chrf

from simulflow.models.model import Model
from simulflow.runtimes.factory import create_network_backend
from simulflow.streaming.state import StreamState
from simulflow.text.lines import read_lines
from simulflow.text.normalise import normalise_text
from simulflow.translation.translator import Translator

CHRF_MARGIN = 5
MAX_WORD_COUNT = 40
CACHE_INTERVAL = 128  # Model inputs between two writes of the cache.
# These patterns are independent of those under test.
NUMBER = re.compile(r"\d+(?:[.,:]\d+| \d{3}\b)*")
ADDRESS = re.compile(r"(?:https?://|www\.|[\w.]+@(?=\w+\.\w))[\w./?=&%~#-]*[\w/]")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a model directory, or a name on the hub")
parser.add_argument("--langs", nargs=2, default=["de", "en"], choices=["de", "en"])
parser.add_argument("--split", choices=["dev", "test"], default="test")
parser.add_argument("--sentences", type=int, default=1000)
parser.add_argument("--cache", type=Path, help="a JSON file of this model's outputs by input")
parser.add_argument("--ctranslate2", help="the same model converted for CTranslate2, for speed")
parser.add_argument("--show", action="store_true", help="print every changed translation")
arguments = parser.parse_args()

is_directory = Path(arguments.model).is_dir()
model = Model.from_name(arguments.model, None if is_directory else arguments.langs, "")
backend = create_network_backend(model, "torch" if arguments.ctranslate2 else "fast", 1)
decoding = Translator.from_backend(backend).decoding
has_cache = arguments.cache and arguments.cache.exists()
cache: dict[str, list[int]] = json.loads(arguments.cache.read_text()) if has_cache else {}


def read_pairs(*corpora: str) -> list[tuple[str, str]]:
    pairs = []
    for corpus in corpora:
        sides = (
            read_lines(DATA_DIRECTORY / f"de-en/{corpus}.{language}.gz")
            for language in arguments.langs
        )
        pairs += list(zip(*sides, strict=True))[arguments.split == "test" :: 2]
    random.Random(0).shuffle(pairs)
    return list(
        {normalise_text(source): normalise_text(target) for source, target in pairs}.items()
    )


def run_model(sources: list[list[int]]) -> list[list[int]]:
    if not arguments.ctranslate2:
        states = (StreamState(backend, source=source) for source in sources)
        tasks = (decoding.policy.function(state, decoding.settings) for state in states)
        return list(backend.runtime.run_tasks(tasks))
    import ctranslate2

    vocabulary, tokeniser = model.vocabulary, model.vocabulary.tokeniser
    head, tail = vocabulary.template.prefix_ids, vocabulary.template.suffix_ids
    prompts = [head + vocabulary.to_native_source(source, False) + tail for source in sources]
    results = ctranslate2.Translator(arguments.ctranslate2, intra_threads=1).translate_batch(
        list(map(tokeniser.convert_ids_to_tokens, prompts)),
        beam_size=1,
        max_batch_size=32,
        max_decoding_length=3 * MAX_WORD_COUNT,
        disable_unk=True,
    )
    outputs = (tokeniser.convert_tokens_to_ids(result.hypotheses[0]) for result in results)
    texts = (tokeniser.decode(output, clean_up_tokenization_spaces=False) for output in outputs)
    return [vocabulary.encode_target(text.split()) for text in texts]


def translate_lines(lines: list[str], literals: bool) -> list[str]:
    """A first pass collects the model inputs that are not in the cache."""
    uncached: dict[str, list[int]] = {}

    def read_cache(state, _settings):
        yield from ()
        if (key := str(state.source)) not in cache:
            uncached[key] = state.source
        return cache.get(key, [])

    policy = replace(decoding.policy, function=read_cache)
    translator = Translator(backend, policy.configure(literals=literals))
    list(translator.translate_lines(lines))
    for keys in batched(sorted(uncached, key=len), CACHE_INTERVAL):
        cache.update(zip(keys, run_model([uncached[key] for key in keys]), strict=True))
        if arguments.cache:
            arguments.cache.write_text(json.dumps(cache))
    return list(translator.translate_lines(lines))


def has_unknown_character(text: str) -> bool:
    return not all(map(backend.is_in_vocabulary, set(text) - {" "}))


def count_numbers(text: str) -> Counter[str]:
    return Counter(re.sub(r"\D", "", number) for number in NUMBER.findall(text))


def count_literal_errors(source: str, reference: str, output: str) -> int:
    expected, actual = count_numbers(reference), count_numbers(output)
    names = [word for word in re.findall(r"\w+", source) if has_unknown_character(word)]
    copied = [text for text in names + ADDRESS.findall(source) if text in reference]
    invented = actual - (expected | count_numbers(source))
    return (expected - actual).total() + invented.total() + sum(t not in output for t in copied)


pairs = [
    (source, reference)
    for source, reference in read_pairs("news", "europarl")
    if len(source.split()) <= MAX_WORD_COUNT
    and (NUMBER.search(source) or has_unknown_character(source))
][: arguments.sentences]
sources, references = map(list, zip(*pairs, strict=True))
baselines, outputs = (translate_lines(sources, literals) for literals in (False, True))
verdicts, lower_chrf_count = Counter(), 0
for source, reference, *versions in zip(sources, references, baselines, outputs, strict=True):
    if versions[0] == versions[1]:
        continue
    old_chrf, new_chrf = (sentence_chrf(text, [reference]).score for text in versions)
    old_errors, new_errors = (count_literal_errors(source, reference, text) for text in versions)
    verdict = "neutral"
    if new_chrf < old_chrf - CHRF_MARGIN or new_errors > old_errors:
        verdict = "harmed"
    elif new_chrf > old_chrf + CHRF_MARGIN or new_errors < old_errors:
        verdict = "helped"
    verdicts[verdict] += 1
    lower_chrf_count += new_chrf < old_chrf
    if arguments.show:
        print(f"{verdict} {new_chrf - old_chrf:+.1f}", source, *versions, sep="\n    ")
print(
    f"{len(sources)} sentences: {verdicts.total()} changed, {verdicts['harmed']} harmed, "
    f"{verdicts['helped']} helped, {lower_chrf_count} with any fall in chrF"
)

address_lines = [
    source
    for source, _ in read_pairs("news", "europarl", "ted", "web")
    if ADDRESS.search(source) and len(source.split()) <= MAX_WORD_COUNT
]
for literals, translations in ((False, baselines), (True, outputs)):
    kept = [
        address in output
        for line, output in zip(
            address_lines, translate_lines(address_lines, literals), strict=True
        )
        for address in ADDRESS.findall(line)
    ]
    chrf = corpus_chrf(translations, [references]).score
    print(f"literals={literals}: chrF {chrf:.2f}, {sum(kept)} of {len(kept)} addresses kept")
