from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ParaphrasesParameters

snakemake: object

with run_job(snakemake, ParaphrasesParameters) as job:
    from simulflow.paraphrase.ranking import read_ratings
    from simulflow.paraphrase.stage import build_paraphrase_table

    layout = job.parameters.ratings_layout
    ratings = read_ratings(job.get_input("ratings"), layout) if layout else None
    build_paraphrase_table(
        job.list_inputs("tables"),
        job.parameters.settings,
        job.get_output("table"),
        job.parameters.side,
        ratings,
        job.threads,
    )
