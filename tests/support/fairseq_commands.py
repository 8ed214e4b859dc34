"""Runs the fairseq command lines that stdin lists as JSON, with one import of torch and fairseq.

This script runs in fairseq's environment. Each command gets a forked process.
"""

import importlib
import json
import multiprocessing
import sys

for command in json.load(sys.stdin):
    sys.argv = command
    module = importlib.import_module(f"fairseq_cli.{command[0]}")
    process = multiprocessing.get_context("fork").Process(target=module.cli_main)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"failed: {command}")
