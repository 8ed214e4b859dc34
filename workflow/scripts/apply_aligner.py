from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.align.stage import align_shard

    align_shard(
        job.get_input("aligner"),
        job.list_inputs("pairs"),
        job.shard,
        job.threads,
        job.get_output("part"),
    )
