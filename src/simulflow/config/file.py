"""Detects config file errors that Snakemake's loader accepts, or reports without a line number."""

from pathlib import Path

import yaml

from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_lines


def check_config_file(path: Path) -> None:
    try:
        pending_nodes = [yaml.compose("\n".join(read_lines(path)), yaml.SafeLoader)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SimulflowError(f"{path}, line {line}: not YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise SimulflowError(f"{path}: not YAML ({error})") from None
    # YAML keeps the last of two equal keys, which would silently drop a corpus or a section.
    visited_ids = set()
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, yaml.MappingNode) and id(node) not in visited_ids:
            visited_ids.add(id(node))
            names = [key.value for key, _ in node.value]
            for index, (key, value) in enumerate(node.value):
                location = f"{path}, line {key.start_mark.line + 1}"
                require(key.value not in names[:index], f"{location}: '{key.value}' is given twice")
                pending_nodes.append(value)
