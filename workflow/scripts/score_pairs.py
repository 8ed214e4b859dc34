from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ScorePairsParameters

snakemake: object

with run_job(snakemake, ScorePairsParameters) as job:
    from simulflow.corpus.scoring import score_shard

    score_shard(
        job.get_input("raw"),
        job.shard,
        job.parameters.languages,
        job.parameters.is_tokenised,
        job.parameters.unicode_form,
        job.find_input("spellings"),
        job.get_output("part"),
    )
