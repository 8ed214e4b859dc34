from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.training.rescorers import fit_rescorers

    fit_rescorers(
        job.get_input("corpus"),
        job.get_input("vocabulary"),
        job.threads,
        job.get_output("rescorers"),
    )
