"""The commands `init`, `run` and `prune`."""

import os
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from simulflow.errors import require
from simulflow.workflow.project import create_project

app = typer.Typer()
RAW_OUTPUT_FLAG = "--snakemake-output"


@app.command()
def init(directory: Path) -> None:
    """Create a project directory with a Snakefile, configs, a Slurm profile and the manual."""
    create_project(directory)
    print(
        f"In {directory.absolute()}, `simulflow run` runs the demo. For your own text, edit "
        "config/my-data.yaml; docs/tutorial.md walks through it."
    )


@app.command(
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
    },
    options_metavar="[CONFIG.yaml] [OPTIONS] [TARGETS]",
    add_help_option=False,
)
def run(context: typer.Context) -> None:
    """Run the current directory's workflow with the given config, or with the demo config.

    \b
    Common options:
      -n, --dry-run       List the jobs that would run, and why.
      -c, --cores N       Use at most N cores. By default, all.
      --profile slurm     Submit the jobs to a cluster.
      -k, --keep-going    After a failure, finish the jobs that do not depend on it.
      -R, --forcerun RULE Rerun a rule and all jobs that depend on it.
      --unlock            Remove the directory's lock after a killed run.
      --snakemake-output  Show Snakemake's own output, which otherwise goes to .snakemake/log.

    All of Snakemake's other options work too: see `snakemake --help`."""
    if {"-h", "--help"} & {*context.args}:
        print(context.get_help())
        return
    from simulflow.config.file import check_config_file
    from simulflow.workflow.console import run_snakemake

    arguments = [argument for argument in context.args if argument != RAW_OUTPUT_FLAG]
    arguments = _add_configfile_option(arguments)
    has_snakefile_option = any(argument.startswith(("-s", "--snakefile")) for argument in arguments)
    require(
        has_snakefile_option or Path("Snakefile").exists(),
        "there is no Snakefile here. `simulflow init DIR` creates one",
    )
    for option, value in pairwise(arguments):
        if option in ("--configfile", "--configfiles"):
            check_config_file(Path(value))
    if RAW_OUTPUT_FLAG in context.args:
        os.execv(sys.executable, [sys.executable, "-m", "snakemake", *arguments])
    run_snakemake(arguments)


@app.command()
def prune(
    experiment: Annotated[Path, typer.Argument(help="A directory such as results/a.")],
    systems: Annotated[list[str] | None, typer.Argument(help="[default: all systems]")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """List the replaced and removed models and the unused checkpoints, and ask to delete them."""
    from rich.filesize import decimal

    from simulflow.workflow.pruning import find_unused_directories

    unused = [e for e in find_unused_directories(experiment) if not systems or e.system in systems]
    if not unused:
        print(f"{experiment} has no unused models or checkpoints.")
        return
    for entry in unused:
        print(f"{decimal(entry.count_bytes()):>10}  {entry.path}  ({entry.description})")
    if yes or (sys.stdin.isatty() and typer.confirm("Delete them?")):
        for entry in unused:
            entry.delete()
        print("Deleted.")
    else:
        print("Nothing was deleted. --yes deletes them without asking.")


def _add_configfile_option(arguments: list[str]) -> list[str]:
    """Turn the first YAML path that is not an option's value into `--configfile PATH`.

    The option goes last, since it would consume any targets after it as further configs.
    """
    value_options = ("--configfile", "--configfiles", "--profile", "--workflow-profile", "--")
    if any(argument.partition("=")[0] in value_options[:2] for argument in arguments):
        return arguments
    for index, (previous, argument) in enumerate(pairwise(["", *arguments])):
        if (
            argument.lower().endswith((".yaml", ".yml"))
            and "=" not in argument
            and previous not in value_options
        ):
            remaining = arguments[:index] + arguments[index + 1 :]
            end = remaining.index("--") if "--" in remaining else len(remaining)
            return [*remaining[:end], "--configfile", argument, *remaining[end:]]
    return arguments
