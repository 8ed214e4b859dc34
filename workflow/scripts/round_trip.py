from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ScreeningParameters

snakemake: object

with run_job(snakemake, ScreeningParameters) as job:
    from simulflow.corpus.auxiliary_data import read_table_rows, write_style_rows
    from simulflow.experiment.round_trip import translate_round_trip

    held_out, transcripts_path = job.parameters.held_out, job.get_input("transcripts")
    transcripts = [row[1:] for row in read_table_rows(transcripts_path)]
    rows = translate_round_trip(
        transcripts, job.get_input("outward").parent, job.get_input("back").parent, job.threads
    )
    unfiltered_pairs = write_style_rows(
        rows, held_out.ensure_keys_file(), transcripts_path, job.get_output("table")
    )
    held_out.write_screening_record([unfiltered_pairs], job.get_output("screening_record"))
