from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import AugmentParameters

snakemake: object

with run_job(snakemake, AugmentParameters) as job:
    from simulflow.paraphrase.augment import augment_shard

    augment_shard(
        job.get_input("corpus"),
        job.get_input("table"),
        job.parameters.share,
        job.shard,
        job.get_output("part"),
    )
