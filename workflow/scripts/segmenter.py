from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.training.prepare import train_segmenter

    train_segmenter(job.get_input("corpus"), job.get_output("segmenter"))
