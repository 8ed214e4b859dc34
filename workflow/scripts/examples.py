from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ExamplesParameters

snakemake: object

with run_job(snakemake, ExamplesParameters) as job:
    from simulflow.training.prepare import create_examples

    create_examples(
        job.get_input("corpus"),
        job.get_input("vocabulary"),
        job.get_output("examples"),
        job.parameters.is_reversed,
        job.parameters.noise,
        job.find_input("images"),
    )
