from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import RecogniseParameters

snakemake: object

with run_job(snakemake, RecogniseParameters) as job:
    from simulflow.base.hub import resolve_model_directory
    from simulflow.speech.recognisers.factory import load_recogniser
    from simulflow.speech.sets import recognise_talks

    model_directory = resolve_model_directory(
        job.parameters.model_name, job.list_inputs("download")
    )
    recognise_talks(
        job.get_input("audio"),
        job.get_input("segments"),
        load_recogniser(model_directory, job.parameters.runtime),
        job.parameters.language,
        job.parameters.is_translating,
        job.parameters.settings,
        job.shard,
        job.get_output("part"),
    )
