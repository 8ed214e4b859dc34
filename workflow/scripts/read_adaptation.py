from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ReadAdaptationParameters

snakemake: object

with run_job(snakemake, ReadAdaptationParameters) as job:
    from simulflow.corpus.auxiliary_data import prepare_adaptation_data

    held_out = job.parameters.held_out
    unfiltered_pairs = prepare_adaptation_data(
        job.list_inputs("files"),
        job.parameters.languages,
        job.parameters.layout,
        job.parameters.unicode_form,
        held_out.ensure_keys_file(),
        job.get_output("candidates"),
    )
    held_out.write_screening_record([unfiltered_pairs], job.get_output("screening_record"))
