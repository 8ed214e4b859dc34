from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import FinishCleaningParameters

snakemake: object

with run_job(snakemake, FinishCleaningParameters) as job:
    from simulflow.align.stage import ALIGNED_SCHEMA, finish_cleaning, read_aligned_shards

    part_paths = job.list_inputs("parts")
    link_files = zip(job.list_inputs("links"), job.list_inputs("raw"), strict=True)
    supplied_links = {raw_path.stem: (links_path, raw_path) for links_path, raw_path in link_files}
    finish_cleaning(
        read_aligned_shards(part_paths, job.parameters.settings, supplied_links),
        part_paths,
        job.get_input("filtered_out"),
        ALIGNED_SCHEMA,
        job.parameters.languages,
        job.parameters.filters,
        job.threads,
        job.get_output("clean").parent,
    )
