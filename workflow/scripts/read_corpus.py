from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ReadCorpusParameters

snakemake: object

with run_job(snakemake, ReadCorpusParameters) as job:
    from simulflow.corpus.scoring import write_raw_corpus

    write_raw_corpus(
        job.list_inputs("files"),
        job.parameters.languages,
        job.parameters.layout,
        job.get_output("table"),
    )
