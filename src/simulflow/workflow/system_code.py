"""The code that a system's config selects, and that therefore no script imports.

The functions return sources for `simulflow.base.fingerprint.analyse_code`.
"""

from pathlib import Path

from simulflow.base.plugins import get_plugin_file, is_plugin
from simulflow.config.systems import CallableSystem, DirectorySystem, TrainedSystem
from simulflow.models.model import read_architecture
from simulflow.models.settings import MODEL_CONFIG_FILENAME
from simulflow.streaming.policies import get_default_policy, get_policy
from simulflow.workflow.plan import ExperimentPlan

# These affect training only through the examples, which are stored as token ids.
_TEXT_LIBRARIES = ("icu4py", "langcodes", "regex", "sacremoses", "sentencepiece", "subword_nmt")


def list_streaming_code(plan: ExperimentPlan, name: str) -> list[str]:
    return [_locate_policy(plan.systems[name].policy), *_list_network_code(plan, name)]


def list_offline_code(plan: ExperimentPlan, name: str) -> list[str]:
    """The code that translates whole sentences, which the network's default policy does."""
    policy = get_default_policy(plan.get_kind(name))
    return [_locate_policy(policy.name), *_list_network_code(plan, name)]


def list_training_code(plan: ExperimentPlan, name: str) -> list[str]:
    """Validation is excluded, so that a change to decoding or scoring never causes retraining."""
    engine = "fairseq_engine" if plan.trained_systems[name].uses_fairseq else "loop:train_model"
    return [f"simulflow.training.{engine}", *_list_network_code(plan, name)]


def list_unused_training_libraries(plan: ExperimentPlan, name: str) -> list[str]:
    """The libraries that the training code imports, but that do not affect `name`'s weights."""
    is_built_in = not plan.is_pretrained(name) and not _list_network_code(plan, name)
    return [*_TEXT_LIBRARIES, *(("transformers", "peft") if is_built_in else ())]


def _list_network_code(plan: ExperimentPlan, name: str) -> list[str]:
    owner = plan.get_owning_system(name)
    if isinstance(owner, CallableSystem):
        return [owner.callable]
    if isinstance(owner, DirectorySystem):
        return _list_stored_network_code(owner.directory)
    if isinstance(owner, TrainedSystem) and is_plugin(owner.model.family):
        return [owner.model.family]
    return []


def _locate_policy(policy_name: str) -> str:
    if is_plugin(policy_name):
        return policy_name
    function = get_policy(policy_name).function
    return f"{function.__module__}:{function.__name__}"


def _list_stored_network_code(model_directory: Path) -> list[str]:
    """The user's network class that a model names. Its file may be in a parent directory."""
    has_config = (model_directory / MODEL_CONFIG_FILENAME).exists()
    family = read_architecture(model_directory)[1].family if has_config else ""
    if not is_plugin(family):
        return []
    if not (file := get_plugin_file(family)):
        return [family]
    paths = (directory / file for directory in (Path(), *model_directory.resolve().parents))
    return [f"{path}:{family.rpartition(':')[2]}" for path in paths if path.is_file()][:1]
