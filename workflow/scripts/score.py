from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ScoreParameters

snakemake: object

with run_job(snakemake, ScoreParameters) as job:
    from simulflow.experiment.evaluation import score_test_set
    from simulflow.workflow.evaluation_set import read_evaluation_set

    score_test_set(
        job.list_inputs("parts"),
        read_evaluation_set(job.parameters.evaluation_set, "test", job.list_inputs),
        job.parameters.scoring,
        job.find_input("paraphrases"),
        job.get_output("traces"),
        job.get_output("scores"),
    )
