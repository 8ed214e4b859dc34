from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.base.tables import read_row_groups
    from simulflow.paraphrase.stage import merge_phrase_shards

    merge_phrase_shards(
        lambda: read_row_groups(job.list_inputs("parts")),
        read_row_groups(job.list_inputs("corpus")),
        job.get_output("table"),
    )
