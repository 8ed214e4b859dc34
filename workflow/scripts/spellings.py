from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.corpus.casing import write_spellings

    write_spellings(job.list_inputs("corpora"), job.get_output("spellings"))
