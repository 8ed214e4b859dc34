import os
import re
import shlex
import sys
import uuid
from pathlib import Path

from simulflow.base.files import compute_sha256, write_text
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.config.experiment import ROUND_TRIP_NETWORKS, parse_config
from simulflow.config.file import check_config_file
from simulflow.config.sources import DEMO_DIRECTORY, NAME_PATTERN
from simulflow.corpus.demo import FILENAMES as DEMO_FILENAMES
from simulflow.errors import SimulflowError
from simulflow.images.settings import (
    FEATURES_FILENAME,
    IMAGE_STATISTICS_FILENAME,
    ROW_INDICES_FILENAME,
)
from simulflow.models.pretrained.reference import REFERENCE_FILENAME
from simulflow.models.settings import (
    MODEL_CONFIG_FILENAME,
    RESCORERS_FILENAME,
    SEGMENTER_FILENAME,
    SENTENCEPIECE_FILENAME,
    WEIGHTS_FILENAME,
)
from simulflow.runtimes.options import RuntimeOptions
from simulflow.workflow.archive import archive_models, archive_report
from simulflow.workflow.console import RunConsole
from simulflow.workflow.corpus_id import MAIN_CORPUS
from simulflow.workflow.digests import STATE_DIRECTORY
from simulflow.workflow.inputs import find_config_keys, get_local_path
from simulflow.workflow.parameter_builder import ParameterBuilder
from simulflow.workflow.plan import SHARED_TRANSCRIPT, ExperimentPlan
from simulflow.workflow.project import FAIRSEQ_ENVIRONMENT
from simulflow.workflow.protection import find_named_results
from simulflow.workflow.resources import build_resource_functions, estimate_network_resources
from simulflow.workflow.slurm import patch_slurm_plugins
from simulflow.workflow.start import ResultsOwnership, get_experiment_name, restore_cached_jobs
from simulflow.workflow.system_code import list_streaming_code

patch_slurm_plugins()
IS_MAIN_PROCESS = workflow.is_main_process  # On a cluster, each job parses these rules again.


def load_experiment():
    """Validate the config, check who owns its results directory, and archive the models in it."""
    config_paths = workflow.overwrite_configfiles or workflow.configfiles or ["config/config.yaml"]
    config_path = Path(config_paths[-1])
    try:
        for path in workflow.configfiles:
            check_config_file(Path(path))
        name = get_experiment_name(config_path)
        plan = ExperimentPlan(parse_config(config, name, str(config_path)))
        named_results = find_named_results(config, plan.directory.parent)
        ownership = ResultsOwnership(plan.directory, config_path, list(plan.systems), named_results)
        if IS_MAIN_PROCESS:
            ownership.check_owner()
            # Report a missing or invalid file of the user's here, and not as a rule's traceback.
            compute_fingerprint(*(c for s in plan.systems for c in list_streaming_code(plan, s)))
            if not workflow.output_settings.dryrun:
                archive_models(plan.directory)
                archive_report(plan.directory)
    except (SimulflowError, OSError) as error:
        sys.exit(f"error: {error}")
    return plan, ownership


plan, ownership = load_experiment()
cfg = plan.config
builder = ParameterBuilder(plan)
RunConsole.attach_workflow(workflow, plan.directory, cfg.is_synthetic)

RESULTS = str(plan.directory)
LOGS = f"{RESULTS}/logs"
SETS_READY = f"{RESULTS}/sets/.ready"
HUB_RECORDS = "resources/hub"
SHARD = "{shard}-of-{shards}"

# Snakemake treats results for which it has no metadata, such as copied ones, as up to date. This
# file is created together with the metadata and is an input of every job without a parent job, so
# such results are older than one of their inputs, and are rebuilt.
METADATA_MARKER = STATE_DIRECTORY / "begun" / cfg.name
if not METADATA_MARKER.exists():
    write_text(METADATA_MARKER, "")

# Snakemake puts the interpreter's path into shell commands unquoted.
if shlex.quote(sys.executable) != sys.executable:
    interpreter_directory, sys.executable = os.path.split(sys.executable)
    os.environ.update(PATH=os.pathsep.join([interpreter_directory, os.getenv("PATH", "")]))


onstart:
    # Snakemake passes this path through two shells on its way to a cluster job.
    if workflow.non_local_exec and set(os.getcwd()) & set("'\"$`\\"):
        sys.exit(f"error: cluster jobs cannot run in {os.getcwd()}: it has a quote, $ or \\")
    try:
        summary = IS_MAIN_PROCESS and restore_cached_jobs(workflow, ownership, SETS_READY)
    except (SimulflowError, OSError) as error:
        sys.exit(f"error: {error}")
    if summary:
        logger.info(f"Restored from the cache: {summary}", extra={"reused": True})


wildcard_constraints:
    corpus_id=r"[\w.+-]+",
    entry=NAME_PATTERN,
    system=NAME_PATTERN,
    test=NAME_PATTERN,
    table="phrases|patterns",
    shard=r"\d+",
    shards=r"\d+",


def get_corpus_id(wildcards):
    return plan.corpus_ids[wildcards.corpus_id]


def match_any(values):
    """A wildcard constraint. The slash, which is no valid name, keeps the pattern non-empty."""
    return "|".join(re.escape(str(value)) for value in [*values, "/"])


def expand_shards(pattern, **wildcards):
    count = cfg.resources.shards
    return expand(pattern, **wildcards, shard=range(1, count + 1), shards=count, allow_missing=True)


def expand_scored(pattern):
    """Expand `pattern` for each run and each test set on which it is scored."""
    return [
        pattern.format(system=name, test=test)
        for name in cfg.systems
        for test in plan.list_tests(name)
    ]


def request_resources(memory_mb, minutes):
    """Each argument is a pair of a base amount and an amount per megabyte of input."""
    return build_resource_functions(cfg.resources.max_minutes, lambda w: (memory_mb, minutes))


def request_network_resources(is_training=False):
    return build_resource_functions(
        cfg.resources.max_minutes,
        lambda w: estimate_network_resources(plan, w.system, is_training),
    )


def count_gpus(runtime):
    return int(RuntimeOptions(runtime).uses_gpu)


def request_gpus(count):
    """Request GPUs on one node, in the partition that the profile names as `gpu_partition`."""
    if not count:
        return {}
    defaults = dict((workflow.resource_settings.default_resources or {}).items())
    request = {"gpu": count, "nodes": 1}
    if "gpu_partition" in defaults:
        request["slurm_partition"] = defaults["gpu_partition"].raw.strip("'\"")
    return request


def ignore_timestamp(path):
    """Mark an input that is built if it is missing, and otherwise never causes a rerun.

    `ancient` alone is not enough: while the job that produces an ancient input is out of date,
    Snakemake ignores every other reason to run the jobs that depend on it.
    """
    return ancient(before_update(path)) if os.path.exists(path) else path


def require_user_file(path):
    """Mark an input that the config names. The rule's `input_identity` must have its digest.

    A missing file is an error here, because Snakemake would keep the results of an earlier run.
    """
    if not os.path.exists(path) and not any(other.is_producer(path) for other in workflow.rules):
        keys = " and ".join(find_config_keys(path, config)) or "the config"
        sys.exit(f"error: {keys} names {path}, which does not exist")
    return ignore_timestamp(path)


def require_user_files(files):
    return [
        file.name if file.is_generated else require_user_file(get_local_path(file))
        for file in files
    ]


def depend_on_held_out(held_out, record_pattern):
    """An input that makes a job out of date only if `held_out` would change the pairs it keeps."""

    def get_input(wildcards):
        record_path = Path(expand(record_pattern, **wildcards)[0])
        is_current = not IS_MAIN_PROCESS or held_out.matches_screening_record(record_path)
        return ignore_timestamp(SETS_READY) if is_current else SETS_READY

    return get_input


def get_dev_table(system):
    """The dev set, without any sentences that `system` was adapted to."""
    name = f"without/{plan.get_network_owner(system)}" if plan.list_adaptations(system) else "dev"
    return f"{RESULTS}/sets/{name}.parquet"


def list_model_files(directory):
    return [f"{directory}/{name}" for name in (MODEL_CONFIG_FILENAME, WEIGHTS_FILENAME)]


def list_network_files(system):
    if directory := plan.get_model_directory(system):
        return list(map(require_user_file, list_model_files(directory)))
    return list_model_files(f"{RESULTS}/networks/{plan.get_network_owner(system)}")


def get_vocabulary_file(owner):
    """`owner` is a result of `plan.get_vocabulary_owner`."""
    if not owner:
        return f"{RESULTS}/{SENTENCEPIECE_FILENAME}"
    name = REFERENCE_FILENAME if plan.is_pretrained(owner) else SENTENCEPIECE_FILENAME
    if directory := plan.get_model_directory(owner):
        return require_user_file(f"{directory}/{name}")
    return f"{RESULTS}/networks/{owner}/{name}"


def list_extra_files(system):
    """The style model and the re-scorers, if the system's sweep uses them."""
    run, owner = cfg.systems[system], plan.get_vocabulary_owner(system)
    files = [f"{RESULTS}/style.json"] if run.style_settings else []
    if run.needs_rescorers:
        directory = f"{RESULTS}/rescorers/{owner}" if owner else RESULTS
        files.append(f"{directory}/{RESCORERS_FILENAME}")
    return files


def list_hub_records(name):
    """The record of a Hugging Face model's download, or nothing if `name` is a directory."""
    if Path(name).expanduser().is_dir():
        return []
    if not re.fullmatch(rf"{NAME_PATTERN}(/{NAME_PATTERN})?", name):
        sys.exit(f"error: {name} is neither a directory nor a name on the Hugging Face hub")
    return [ignore_timestamp(f"{HUB_RECORDS}/{name}.json")]


def list_image_files(is_needed=True):
    names = (FEATURES_FILENAME, ROW_INDICES_FILENAME) if is_needed and plan.image_entries else ()
    return [f"{RESULTS}/images/{name}" for name in names]


def list_fairseq_markers(system):
    if plan.trained_systems[system].uses_fairseq and not cfg.resources.fairseq_environment:
        return [ignore_timestamp(rules.fairseq_environment.output.marker)]
    return []


def get_tuning_file(system):
    return f"{RESULTS}/models/{system}/tuning.json"


def list_trial_files(system):
    is_tuned = "dev" in plan.list_sets(system)
    return expand_shards(rules.try_settings.output.trials, system=system) if is_tuned else []


def list_segment_files(set_name):
    return list(filter(None, [cfg.held_out_sets[set_name].segments]))


def build_speech_inputs(get_set_name):
    """The inputs `recognised` and `segments`, which are empty for a set of text."""

    def list_recognised_files(w):
        if not cfg.held_out_sets[get_set_name(w)].audio:
            return []
        listener = w.system if w.system in plan.recogniser_systems else SHARED_TRANSCRIPT
        return expand_shards(rules.recognise.output.part, listener=listener, test=get_set_name(w))

    return {
        "recognised": list_recognised_files,
        "segments": lambda w: require_user_files(list_segment_files(get_set_name(w))),
    }
