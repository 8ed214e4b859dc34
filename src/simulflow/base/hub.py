"""Downloads models from the Hugging Face hub, so that the jobs that run them need no network."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simulflow.base.files import read_json, write_json
from simulflow.errors import SimulflowError, require, require_extra

_METADATA_PATTERNS = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja"]
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_MAX_TIMEOUT_SECONDS = 86_400  # A huge timeout, set to mean "never", overflows the socket's.
METADATA_TIMEOUT_SECONDS = 20
_SHARD_SUFFIX = re.compile(r"-of-(\d+)\.(?:safetensors|bin)$")
_LOGIN_HINT = "log in with `hf auth login`, or set HF_TOKEN to an access token"


def is_hub_name(name: str) -> bool:
    """Whether `name` has the form `owner/model` or `model`, and is not a local path.

    A name is a local path if its first component exists in the working directory.
    """
    match = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)
    return bool(match) and not Path(name.partition("/")[0]).exists()


def resolve_snapshot(name: str, revision: str | None = None) -> Path:
    """Return the model's directory in the hub library's cache, which is named after its commit.

    The hub is contacted only if the cache lacks a complete copy of `revision`, which by default is
    the commit of `main` that was last downloaded.
    """
    with require_extra("huggingface"):
        from huggingface_hub import HfApi, constants, errors

    with suppress(OSError, ValueError):
        directory = _fetch_snapshot(name, revision, offline=True)
        if directory and _is_complete(name, directory):
            return directory
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        # `snapshot_download` makes this request without a timeout.
        HfApi().model_info(name, revision=revision, timeout=METADATA_TIMEOUT_SECONDS)
        directory = _fetch_snapshot(name, revision, offline=False)
    except errors.GatedRepoError:
        raise SimulflowError(
            f"{name} is a gated model. Request access at {constants.ENDPOINT}/{name}, "
            f"then {_LOGIN_HINT}"
        ) from None
    except Exception as error:  # The hub's HTTP client raises its own exception types.
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, errors.RepositoryNotFoundError):
            cause = f"the hub has no public model of that name. For a private model, {_LOGIN_HINT}"
        message = f"{name} is not a directory, and cannot be downloaded: {cause}"
        raise SimulflowError(message) from None
    if not directory:
        raise SimulflowError(f"{name} has no PyTorch weights")
    return directory


def _fetch_snapshot(name: str, revision: str | None, offline: bool) -> Path | None:
    """Return the snapshot's directory, or None if no file matches `_WEIGHT_PATTERNS`."""
    from huggingface_hub import snapshot_download

    for pattern in _WEIGHT_PATTERNS:
        directory = snapshot_download(
            name,
            revision=revision,
            local_files_only=offline,
            allow_patterns=[*_METADATA_PATTERNS, pattern],
            ignore_patterns="*/*",
        )
        if any(Path(directory).glob(pattern)):
            return Path(directory)
    return None


def _is_complete(name: str, directory: Path) -> bool:
    """Whether the cached snapshot has its config, its tokeniser and all weight shards.

    `snapshot_download` has verified this if the repository's file list is cached. transformers
    downloads single files without that list, so a snapshot that it created may be partial.
    """
    from huggingface_hub import errors, get_cached_repo_tree

    with suppress(errors.CachedRepoTreeNotFoundError):
        return bool(get_cached_repo_tree(name, revision=directory.name))
    names = {file.name for file in directory.iterdir()}
    shards = [match for match in map(_SHARD_SUFFIX.search, names) if match]
    return (
        "config.json" in names
        and bool(names & {"tokenizer_config.json", "tokenizer.json", "preprocessor_config.json"})
        and all(len(shards) >= int(shard[1]) for shard in shards)
    )


def download_model(name: str, record_path: Path) -> None:
    """Download model `name`, and write its directory to the JSON file `record_path`."""
    write_json(record_path, {"folder": str(resolve_snapshot(name))})


def resolve_model_directory(name: str, download_records: Sequence[Path]) -> str:
    """Return the local directory of model `name`.

    `download_records` holds the file that `download_model` wrote, or is empty if `name` is local.
    """
    name = os.path.expanduser(name)  # noqa: PTH111
    for path in download_records:
        name = read_json(path)["folder"]
        require(Path(name).is_dir(), f"{name} no longer exists. Delete {path} to download it again")
    return name
