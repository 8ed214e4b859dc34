from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ReadStyleParameters

snakemake: object

with run_job(snakemake, ReadStyleParameters) as job:
    from simulflow.corpus.auxiliary_data import write_style_rows
    from simulflow.style.data import read_style_pairs, read_transcripts

    held_out, paths = job.parameters.held_out, job.list_inputs("files")
    read_rows = read_transcripts if job.get_wildcard("name") == "transcripts" else read_style_pairs
    unfiltered_pairs = write_style_rows(
        read_rows(paths, job.parameters.layout),
        held_out.ensure_keys_file(),
        paths[0],
        job.get_output("table"),
    )
    held_out.write_screening_record([unfiltered_pairs], job.get_output("screening_record"))
