"""The registry of the built-in policies."""

from dataclasses import replace

from simulflow.base.plugins import is_plugin, load_plugin
from simulflow.errors import SimulflowError, require
from simulflow.streaming.policies.alignatt import alignatt
from simulflow.streaming.policies.editing import fretna, levt
from simulflow.streaming.policies.gsimt import gsimt
from simulflow.streaming.policies.parallel import fretna_parallel
from simulflow.streaming.policies.pretrained import edit
from simulflow.streaming.policies.refining import fairseq_fretna, fairseq_levt, outside
from simulflow.streaming.policies.retranslation import reta
from simulflow.streaming.policies.waitk import waitk
from simulflow.streaming.policy import Policy

# The first policy for a kind of network is its default.
POLICIES = {
    policy.name: policy
    for policy in (
        fretna,
        levt,
        fretna_parallel,
        reta,
        alignatt,
        waitk,
        gsimt,
        edit,
        fairseq_levt,
        fairseq_fretna,
        outside,
    )
}


def get_policy(name: str) -> Policy:
    """Return a built-in policy, or load a plugin that is named as `file.py:name`."""
    if is_plugin(name):
        return validate_policy(load_plugin(name), name)
    require(
        isinstance(name, str) and name in POLICIES,
        f"policy must be one of {', '.join(POLICIES)}, or your own as file.py:name",
    )
    return POLICIES[name]


def validate_policy(plugin: object, name: str) -> Policy:
    """Return `plugin` under its full `name`, if it is a policy."""
    if not isinstance(plugin, Policy):
        raise SimulflowError(f"{name} is not a policy. Decorate its function with @policy(...)")
    return replace(plugin, name=name)


def get_default_policy(network_kind: str) -> Policy:
    return next(policy for policy in POLICIES.values() if policy.network == network_kind)
