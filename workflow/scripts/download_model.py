from simulflow.base.hub import download_model
from simulflow.workflow.job import run_uncached_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_uncached_job(snakemake, RuleParameters) as job:
    download_model(job.get_wildcard("name"), job.get_output("record"))
