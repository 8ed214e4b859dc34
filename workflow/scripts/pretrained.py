from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import PretrainedParameters

snakemake: object

with run_job(snakemake, PretrainedParameters) as job:
    from simulflow.models.model import Model
    from simulflow.models.pretrained.reference import PretrainedReference

    reference = PretrainedReference.from_name(
        job.parameters.model_name, job.parameters.prompt, job.parameters.languages
    )
    reference = reference.pin_revision(job.list_inputs("download"))
    Model.from_pretrained(reference).save(job.get_output("model").parent)
