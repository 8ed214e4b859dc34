from dataclasses import replace
from pathlib import Path

from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import ImageFeaturesParameters

snakemake: object

with run_job(snakemake, ImageFeaturesParameters) as job:
    from simulflow.base.hub import resolve_model_directory
    from simulflow.images.extraction import extract_feature_shard

    settings = job.parameters.settings
    settings = replace(
        settings,
        classifier=resolve_model_directory(settings.classifier, job.list_inputs("classifier")),
        detector=resolve_model_directory(settings.detector, job.list_inputs("detector")),
    )
    extract_feature_shard(
        job.get_input("photos"),
        job.list_inputs("lists"),
        settings,
        job.shard,
        job.threads,
        Path("resources/image-cache"),
        job.get_output("part"),
    )
