"""Interrupted commands keep what they committed, and failed ones keep the earlier output."""

import json
import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import save_file

from simulflow import SimulflowError
from simulflow.base.files import check_output_paths, write_atomically, write_text
from simulflow.base.outputs import open_incremental_output, stage_outputs
from simulflow.base.tables import spool_tables, write_row_groups
from simulflow.commands.paraphrases import phrases
from tests.support.files import write_lines

ARRAY = np.random.default_rng(0).random(10_000)
TABLE = pa.table({"value": ARRAY})


@contextmanager
def limit_file_size(byte_count):
    """Writes past the limit fail as on a full disk, with an error that names no file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_safetensors(path):
    with write_atomically(path) as temporary_path:
        save_file({"value": ARRAY}, temporary_path)


def write_npy(path):
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, ARRAY)


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: write_text(path, "x" * 10_000),
        lambda path: write_row_groups(path, TABLE.schema, [TABLE]),
        write_safetensors,
        write_npy,
    ],
)
def test_failed_write_names_path_and_keeps_earlier_file(tmp_path, write_file):
    path = write_lines(tmp_path / "output", "earlier")
    with pytest.raises(OSError, match=f"cannot write {path}: "), limit_file_size(1000):
        write_file(path)
    assert read_directory(tmp_path) == {"output": b"earlier\n"}


def test_failed_spool_names_temporary_directory():
    with pytest.raises(OSError, match="TMPDIR"), limit_file_size(1000), spool_tables([TABLE]):
        pass


@pytest.mark.slow
def test_full_standard_output_is_named():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [sys.executable, "-m", "simulflow", "--version"]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.stderr == "error: cannot write standard output: No space left on device\n"


@pytest.mark.parametrize(
    ("records", "exception", "expected"),
    [
        ([], None, {"log": b"earlier\n"}),
        ([], KeyboardInterrupt, {"log": b"earlier\n"}),
        (["a\n"], None, {"log": b"a\n"}),
        (["a\n"], KeyboardInterrupt, {"log": b"a\n", "log.previous": b"earlier\n"}),
        (["a\n"], SimulflowError, {"log": b"earlier\n", "log.partial": b"a\n"}),
    ],
)
def test_incremental_output_loses_neither_version(tmp_path, records, exception, expected):
    path = write_lines(tmp_path / "log", "earlier")
    try:
        with open_incremental_output(path) as append_record:
            for record in records:
                append_record(record)
            if exception:
                raise exception
    except (KeyboardInterrupt, SimulflowError):
        assert exception
    assert read_directory(tmp_path) == expected


def test_incremental_output_has_only_whole_records_on_full_disk(tmp_path):
    with (
        pytest.raises(OSError, match=r"cannot write .*log"),
        limit_file_size(10),
        open_incremental_output(tmp_path / "log") as append_record,
    ):
        append_record("first\n")
        append_record("second\n")
    assert read_directory(tmp_path) == {"log": b"first\n"}


@pytest.mark.slow
def test_killed_translate_keeps_trace_of_each_printed_line(trained_models, tmp_path):
    trace = tmp_path / "trace.jsonl"
    command = [sys.executable, "-m", "simulflow", "translate", trained_models["reta"]]
    command += ["--trace", trace]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"eins zwei sieht\n" * 50)
        process.stdin.flush()
        lines = [process.stdout.readline().decode().strip() for _ in range(50)]
        process.kill()
        records = trace.read_text().splitlines()  # Before closing stdin could cause a clean exit.
    assert [json.loads(line)["outputs"][-1] for line in records] == lines


@pytest.mark.slow
def test_failed_phrases_keeps_table_and_its_corpus(tmp_path, monkeypatch):
    def fail(*_):
        raise SimulflowError("the second file failed")

    corpus, links = (
        write_lines(tmp_path / "corpus", "a ||| b"),
        write_lines(tmp_path / "links", "0-0"),
    )
    output_directory = tmp_path / "output"
    phrases(corpus, links, output_directory / "table.moses", 1)
    expected = read_directory(output_directory)
    assert sorted(expected) == ["table.moses", "table.moses.sentences"]
    monkeypatch.setattr("simulflow.paraphrase.stage.write_row_groups", fail)
    with pytest.raises(SimulflowError, match="second file"):
        phrases(write_lines(corpus, "c ||| d"), links, output_directory / "table.moses", 1)
    assert read_directory(output_directory) == expected


@pytest.mark.parametrize("name", ["new", "."])
def test_staged_directory_is_published_whole(tmp_path, name):
    with stage_outputs(tmp_path / name) as staged_directory:
        write_text(staged_directory / "a", "text")
        assert not (tmp_path / name / "a").exists()
    assert read_directory(tmp_path / name) == {"a": b"text"}


def test_file_deep_in_input_directory_is_refused(tmp_path):
    write_text(path := tmp_path / "photos/2020/a.npy", "input")
    with pytest.raises(SimulflowError, match="is in the input directory"):
        check_output_paths([path], [tmp_path / "photos"])
