"""A tiny experiment in a project directory, and ways to run it."""

import re

import yaml

from simulflow.corpus.demo import write_demo_corpus
from tests.support.cli import fork_cli, invoke_cli


def build_tiny_config(**changes):
    return {
        "source": "de",
        "target": "en",
        "corpora": {"talks": {"source": "my data/train.de", "target": "my data/train.en"}},
        "dev": {"source": "my data/dev.de", "target": "my data/dev.en"},
        "tests": {"test": {"source": "my data/test.de", "target": "my data/test.en"}},
        "vocabulary": {"size": 700},
        "model": {
            "width": 32,
            "heads": 2,
            "feed_forward": 64,
            "encoder_layers": 1,
            "decoder_layers": 1,
        },
        "training": {"steps": 120, "batch_pieces": 600, "validations": 1, "dropout": 0},
        "systems": {"fretna": {"sweep": {"confidence": [0.2, 0.5]}}},
        "resources": {"threads": 1},
    } | changes


def create_project(directory, pair_count):
    invoke_cli("init", directory)
    write_demo_corpus(directory / "my data", pair_count)
    return directory


def save_config(project, config, name="tiny"):
    """Write config/`name`.yaml, and return the arguments that select it."""
    (project / "config" / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return ["--configfile", f"config/{name}.yaml"]


def run_workflow(project, config, *arguments, name="tiny", **options):
    """Run Snakemake and its jobs in forked processes. `options` are those of `fork_cli`."""
    arguments = *arguments, *save_config(project, config, name)
    return fork_cli("run", "--snakemake-output", *arguments, cwd=project, **options)


def plan_jobs(project, config, *arguments, **options):
    """The jobs that a dry run lists."""
    return parse_jobs(run_workflow(project, config, "--dry-run", *arguments, **options))


def parse_jobs(result):
    """The jobs that Snakemake has started or would start, as `rule` or `rule:wildcard`."""
    blocks = re.findall(r"(?m)^(?:local)?rule (\w+):\n((?:    .*\n)*)", result.out + result.err)
    jobs = set()
    for rule, body in blocks:
        wildcard = re.search(r"wildcards: (?:.*, )?(?:system|corpus_id|kind)=([^,\n]+)", body)
        jobs.add(f"{rule}:{wildcard[1]}" if wildcard else rule)
    return jobs - {"all", "sets_ready"}
