"""Text files for tests."""

import csv


def write_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_tsv(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))
