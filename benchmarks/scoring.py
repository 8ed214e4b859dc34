"""Times `simulflow score` against `simuleval --score-only` and sacreBLEU.

The input is the published SimulEval log of Polák et al., repeated with a different prefix in each
copy. With --omnisteval, it is also timed against OmniSTEval on a published log of five talks.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import (
    DATA_DIRECTORY,
    SIMULFLOW_COMMAND,
    encode_as_letters,
    measure_command,
    print_comparison,
)

from simulflow.text.lines import read_lines

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sentences", type=int, nargs="+", default=[10_000, 100_000])
parser.add_argument("--omnisteval", type=Path, help="OmniSTEval's executable")
arguments = parser.parse_args()
records = list(map(json.loads, read_lines(DATA_DIRECTORY / "simuleval-log/instances.log.gz")))
for record in records:
    del record["reference_length"]  # SimulEval 1.1.4 cannot read a log that has this key.
for size in arguments.sentences:
    with tempfile.TemporaryDirectory() as name:
        directory, rows = Path(name), []
        for index in range(size):
            copy_index, record_index = divmod(index, len(records))
            texts = {
                key: encode_as_letters(copy_index) + records[record_index][key]
                for key in ("prediction", "reference")
            }
            rows.append(records[record_index] | texts | {"index": index})
        (directory / "instances.log").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (directory / "config.yaml").write_text("source_type: speech\ntarget_type: text\n")
        for key in ("prediction", "reference"):
            (directory / key).write_text("".join(row[key] + "\n" for row in rows))
        usage = measure_command(*SIMULFLOW_COMMAND, "score", directory, "--lang", "de")
        sacrebleu = (
            "sacrebleu",
            directory / "reference",
            "-i",
            directory / "prediction",
            "-m",
            "bleu",
        )
        for peer, command in {
            "simuleval": ("simuleval.cli", "--score-only", "--output", directory),
            "sacreBLEU, BLEU": sacrebleu,
            "sacreBLEU, BLEU and chrF": (*sacrebleu, "chrf"),
        }.items():
            print_comparison(
                f"{size} sentences", usage, peer, measure_command(sys.executable, "-m", *command)
            )
if arguments.omnisteval:
    with tempfile.TemporaryDirectory() as name:
        log, segments, references = files = [
            Path(name, file) for file in ("instances.log", "ref_segments.yaml", "references.txt")
        ]
        for file in files:
            lines = read_lines(DATA_DIRECTORY / f"long-form-logs/simuleval-long/{file.name}.gz")
            file.write_text("".join(f"{line}\n" for line in lines))
        texts = "--segments", segments, "--references", references
        usage = measure_command(*SIMULFLOW_COMMAND, "score", log, "--lang", "de", *texts)
        peer_usage = measure_command(
            *(arguments.omnisteval, "longform", "--word_level", "--fix_simuleval_emission_ca"),
            *("--speech_segmentation", segments, "--ref_sentences_file", references),
            *("--hypothesis_file", log, "--lang", "de", "--output_folder", Path(name, "out")),
        )
        print_comparison("5 talks", usage, "OmniSTEval", peer_usage)
