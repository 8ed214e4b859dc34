from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import StreamParameters

snakemake: object

with run_job(snakemake, StreamParameters) as job:
    from simulflow.experiment.evaluated import EvaluatedSystem
    from simulflow.experiment.evaluation import select_test_settings, stream_test_set
    from simulflow.workflow.evaluation_set import read_evaluation_set

    stream_test_set(
        EvaluatedSystem(job.parameters.system, job.list_inputs("files"), job.parameters.runtime),
        select_test_settings(
            job.get_input("tuning"),
            job.get_input("first_tuning"),
            job.parameters.untried_sweep,
            job.parameters.curve_points,
        ),
        read_evaluation_set(job.parameters.evaluation_set, "test", job.list_inputs),
        job.shard,
        job.get_output("part"),
    )
