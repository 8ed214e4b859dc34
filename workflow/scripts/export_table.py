from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_job(snakemake, RuleParameters) as job:
    from simulflow.paraphrase.stage import export_table

    export_table(job.get_input("table"), job.get_output("export"))
