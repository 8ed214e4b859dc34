from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import TuneParameters

snakemake: object

with run_job(snakemake, TuneParameters) as job:
    from simulflow.experiment.tuning import save_tuned_model

    save_tuned_model(
        job.list_inputs("network") + job.list_inputs("segmenter"),
        job.parameters.policy,
        job.list_inputs("parts"),
        job.parameters.budget,
        job.parameters.scoring,
        job.get_output("tuning").parent,
        job.parameters.untuned_settings,
    )
