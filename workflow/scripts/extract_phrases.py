from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ExtractPhrasesParameters

snakemake: object

with run_job(snakemake, ExtractPhrasesParameters) as job:
    from simulflow.paraphrase.stage import extract_phrase_shard

    extract_phrase_shard(
        job.get_input("corpus"),
        job.parameters.max_length,
        job.parameters.has_slots,
        job.shard,
        job.threads,
        job.get_output("part"),
    )
