"""Time and memory of each command, on 2,900 and on 29,000 lines.

The text is Multi30k French to English, on which nothing was tuned. Per 100 lines, the pretrained
model gets one line, and `listen` gets one second of speech.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from common import DATA_DIRECTORY, SIMULFLOW_COMMAND, measure_command

from simulflow.speech.audio import read_audio
from simulflow.text.lines import read_lines
from simulflow.text.words import tokenise_text

COMMANDS = """
    --help
    init project
    clean fr en --langs fr en -o clean
    align bitext -o links
    phrases bitext links -o phrases.parquet
    paraphrases phrases.parquet -o table.parquet
    patterns bitext links -o patterns.parquet
    lookup table.parquet little
    rephrase table.parquet a_little_girl_is_running
    style train style.tsv --lang en -o style.json
    style apply style.json < en
    translate {model} --trace trace < de
    translate {model} --unsegmented < de
    translate google-t5/t5-small --langs en fr < en-sample
    listen - --language de --raw 16000 1 < audio
    score trace --references en --lang en
    score trace --references en --lang en --paraphrases table.parquet --baseline trace
"""
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a German to English model directory")
model = parser.parse_args().model.absolute()
texts = {
    code: list(read_lines(DATA_DIRECTORY / f"multi30k/train.{code}.gz"))
    for code in ("de", "fr", "en")
}
texts["bitext"] = [
    " ||| ".join(" ".join(tokenise_text(s)) for s in pair)
    for pair in zip(texts["fr"], texts["en"], strict=True)
]
texts["style.tsv"] = [
    f"{line}\t{line.replace(' is ', ' ').replace('young ', '')}" for line in texts["en"]
]
files = sorted(DATA_DIRECTORY.glob("speech/de-en/test/audio/*"))
samples = (32767 * np.concatenate([part for file in files for part in read_audio(file)])).astype(
    "<i2"
)
usages: dict[str, list[str]] = {}
for size in (2900, 29_000):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name, lines in texts.items():
            Path(name).write_text("".join(line + "\n" for line in lines[:size]))
        Path("en-sample").write_text("\n".join(texts["en"][: size // 100]))
        samples[: size // 100 * 16000].tofile("audio")
        for line in map(str.strip, COMMANDS.strip().splitlines()):
            command, _, source = line.partition(" < ")
            arguments = [
                model if argument == "{model}" else argument.replace("_", " ")
                for argument in command.split()
            ]
            with Path(source or "en").open() as file:
                usages.setdefault(line, []).append(
                    str(measure_command(*SIMULFLOW_COMMAND, *arguments, stdin=file))
                )
for line, (small, large) in usages.items():
    print(f"{small:>18} {large:>18}  {line}")
