from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.style.stage import restyle_shard

    restyle_shard(
        job.get_input("model"),
        job.get_input("corpus"),
        job.shard,
        job.get_output("part"),
        job.get_output("statistics"),
    )
