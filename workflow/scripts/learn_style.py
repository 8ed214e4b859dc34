from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import LearnStyleParameters

snakemake: object

with run_job(snakemake, LearnStyleParameters) as job:
    from simulflow.corpus.auxiliary_data import read_table_rows
    from simulflow.style.stage import train_style_model

    rows = {path.stem: read_table_rows(path) for path in job.list_inputs("tables")}
    train_style_model(
        rows.get("pairs", []),
        rows.get("round-trips", []),
        rows.get("tuning", []),
        job.parameters.language,
        job.get_input("paraphrases"),
        job.parameters.negations,
        job.get_output("model"),
        job.parameters.language_model,
        job.list_inputs("download"),
    )
