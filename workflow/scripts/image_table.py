from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ImageTableParameters

snakemake: object

with run_job(snakemake, ImageTableParameters) as job:
    from simulflow.images.table import ImageTextFiles, gather_features

    layouts = job.parameters.layouts
    files = map(
        ImageTextFiles, job.list_inputs("lists"), job.list_inputs("texts"), layouts.values()
    )
    files_by_name = dict(zip(layouts, files, strict=True))
    gather_features(job.list_inputs("parts"), files_by_name, job.get_output("statistics").parent)
