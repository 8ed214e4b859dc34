from simulflow.workflow.environment import create_environment
from simulflow.workflow.job import run_uncached_job
from simulflow.workflow.parameters import RuleParameters
from simulflow.workflow.project import FAIRSEQ_ENVIRONMENT

snakemake: object

with run_uncached_job(snakemake, RuleParameters) as job:
    create_environment(FAIRSEQ_ENVIRONMENT, job.get_output("marker"))
