from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.corpus.auxiliary_data import write_dev_without_overlap

    write_dev_without_overlap(
        job.get_input("dev"), job.list_inputs("adaptation_data"), job.get_output("table")
    )
