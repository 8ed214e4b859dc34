from simulflow.corpus.download import download_file
from simulflow.workflow.job import run_uncached_job
from simulflow.workflow.parameters import DownloadParameters

snakemake: object

with run_uncached_job(snakemake, DownloadParameters) as job:
    location = job.parameters.location
    assert location.url
    local_copy = location.find_in_data_directory()
    download_file(location.url, location.sha256, local_copy, job.get_output("file"))
