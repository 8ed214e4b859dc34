from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import VocabularyParameters

snakemake: object

with run_job(snakemake, VocabularyParameters) as job:
    from simulflow.training.prepare import train_vocabulary

    train_vocabulary(job.get_input("corpus"), job.parameters.size, job.get_output("vocabulary"))
