from pathlib import Path

from simulflow.workflow.job import run_job
from simulflow.workflow.parameters import TrainParameters

snakemake: object

with run_job(snakemake, TrainParameters) as job:
    from simulflow.experiment.trainer import TrainingJob, launch_training
    from simulflow.training.loop import TrainingRun

    parameters, network_directory = job.parameters, job.get_output("history").parent
    experiment_directory = network_directory.parents[1]
    initial_network = job.find_input("initial_network")
    run = TrainingRun(
        parameters.kind,
        parameters.architecture,
        parameters.settings,
        job.get_input("vocabulary"),
        tuple(job.list_inputs("examples")),
        start_from=initial_network.parent if initial_network else None,
        output_directory=network_directory,
        checkpoint_directory=experiment_directory / "checkpoints" / network_directory.name,
        checkpoint_seconds=parameters.checkpoint_seconds,
        image_features_path=job.find_input("images"),
        is_start_optional=parameters.is_start_optional,
        languages=parameters.languages,
    )
    fairseq_environment = None
    if parameters.uses_fairseq:
        fairseq_environment = Path(
            parameters.fairseq_environment or job.get_input("fairseq_marker").with_name("env")
        )
    training_job = TrainingJob(
        run,
        dev_path=job.find_input("validation_set"),
        language=parameters.languages[1],
        gpus=job.gpu_count,
        cpu_processes=parameters.cpu_processes,
        threads=job.threads,
        log_path=job.log_path,
        label=job.label,
        fairseq_environment=fairseq_environment,
        fairseq_options=parameters.fairseq_options,
    )
    launch_training(
        training_job,
        revision=job.specification.library_versions + job.specification.revision,
        search_directories=experiment_directory.parent.glob("*/checkpoints/*/"),
    )
