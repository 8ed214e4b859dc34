from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import TrySettingsParameters

snakemake: object

with run_job(snakemake, TrySettingsParameters) as job:
    from simulflow.experiment.evaluated import EvaluatedSystem
    from simulflow.experiment.tuning import try_settings
    from simulflow.workflow.evaluation_set import read_evaluation_set

    try_settings(
        EvaluatedSystem(job.parameters.system, job.list_inputs("files"), job.parameters.runtime),
        job.parameters.sweep,
        read_evaluation_set(job.parameters.evaluation_set, "dev", job.list_inputs),
        job.parameters.scoring,
        job.shard,
        job.get_output("trials"),
        job.find_input("paraphrases"),
    )
