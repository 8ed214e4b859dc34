from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import DistilParameters

snakemake: object

with run_job(snakemake, DistilParameters) as job:
    from simulflow.experiment.distil import distil_shard
    from simulflow.experiment.evaluated import EvaluatedSystem

    teacher = EvaluatedSystem(
        job.parameters.system, job.list_inputs("teacher"), job.parameters.runtime
    )
    distil_shard(
        teacher,
        job.get_input("corpus"),
        job.shard,
        job.parameters.beam_size,
        job.get_output("part"),
        job.parameters.is_in_source_order,
    )
