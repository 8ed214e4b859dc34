from simulflow.corpus.demo import write_demo_corpus
from simulflow.workflow.job import run_uncached_job
from simulflow.workflow.parameters import RuleParameters

snakemake: object

with run_uncached_job(snakemake, RuleParameters) as job:
    write_demo_corpus(job.get_output("files").parent)
