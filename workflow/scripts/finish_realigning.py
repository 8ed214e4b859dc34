from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import AlignmentRuleParameters

snakemake: object

with run_job(snakemake, AlignmentRuleParameters) as job:
    from simulflow.align.stage import ALIGNED_SCHEMA, read_aligned_shards
    from simulflow.base.tables import write_row_groups

    row_groups = read_aligned_shards(job.list_inputs("parts"), job.parameters.settings, {})
    write_row_groups(job.get_output("clean"), ALIGNED_SCHEMA, row_groups)
