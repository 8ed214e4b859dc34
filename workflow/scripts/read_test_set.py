from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ReadTestSetParameters

snakemake: object

with run_job(snakemake, ReadTestSetParameters) as job:
    job.parameters.held_out.write_set(0, job.get_output("table"))
