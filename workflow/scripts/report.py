from simulflow.report.page import ReportSubject, StageOutputs, write_results
from simulflow.workflow.cache import JobCache
from simulflow.workflow.job import run_uncached_job
from simulflow.workflow.manifest import ManifestStore
from simulflow.workflow.parameters import ReportParameters
from simulflow.workflow.protection import read_protected_paths

snakemake: object

with run_uncached_job(snakemake, ReportParameters) as job:
    parameters, experiment_directory = job.parameters, job.get_output("page").parent
    protected_paths = [*parameters.protected_paths, *read_protected_paths(experiment_directory)]
    ManifestStore(experiment_directory).prune_stale_outputs(
        parameters.needed_paths, protected_paths
    )
    JobCache(experiment_directory).prune_expired_entries()

    subject = ReportSubject(
        parameters.name,
        parameters.description,
        parameters.languages,
        parameters.is_synthetic,
        parameters.displayed_config,
        parameters.baseline,
        parameters.runs_by_system,
        parameters.tests_by_system,
        parameters.budget,
    )
    stages = StageOutputs(
        {path.parent.name: path for path in job.list_inputs("tuning")},
        {path.parent.name: path for path in job.list_inputs("histories")},
        list(zip(parameters.cleaned_source_languages, job.list_inputs("cleaning"), strict=True)),
        dict(zip(("phrases", "patterns"), job.list_inputs("paraphrases"), strict=False)),
        job.list_inputs("style"),
        job.list_inputs("restyled"),
        job.list_inputs("images"),
        job.list_inputs("profiled_tests"),
    )
    write_results(subject, parameters.scoring, stages, experiment_directory)
