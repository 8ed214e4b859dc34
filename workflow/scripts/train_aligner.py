from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import AlignmentRuleParameters

snakemake: object

with run_job(snakemake, AlignmentRuleParameters) as job:
    from simulflow.align.stage import train_and_save_aligner

    train_and_save_aligner(
        job.list_inputs("pairs"), job.parameters.settings, job.threads, job.get_output("aligner")
    )
