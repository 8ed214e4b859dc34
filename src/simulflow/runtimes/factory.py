"""Creates the backend and the runtime of a model."""

from simulflow.models.kinds import KINDS, get_family
from simulflow.models.model import Model
from simulflow.models.settings import BOS, EOS
from simulflow.runtimes.backend import Backend, Runtime
from simulflow.runtimes.fast_runtime import FastRuntime
from simulflow.runtimes.options import RuntimeOptions


def create_network_backend(
    model: Model, runtime: str = "fast", threads: int = 1, batched: bool = False
) -> Backend:
    """Return the backend of `model`. The other arguments are the fields of `RuntimeOptions`."""
    options = RuntimeOptions(runtime, threads, batched)
    family, traits = get_family(model.architecture.family), KINDS[model.kind]
    return Backend(
        model.kind,
        model.vocabulary,
        create_runtime(model, options),
        BOS,
        EOS,
        model.max_source_length,
        model.common_token_ids,
        plain_search_limit=family.max_output_length,
        is_in_vocabulary=None if family.is_imported else model.vocabulary.is_in_vocabulary,
        source_language=model.languages[0] if model.languages else None,
        target_language=model.languages[1] if model.languages else None,
        image_size=model.image_size,
        extras=model.extras,
        is_compiled=options.is_quantised and (family.has_fast_runtime or traits.is_pretrained),
        copies_rare_words=traits.copies_rare_words,
    )


def create_runtime(model: Model, options: RuntimeOptions) -> Runtime:
    """Return the runtime for `model`. A network without int8 kernels always runs in torch."""
    if KINDS[model.kind].is_pretrained:
        from simulflow.runtimes.pretrained import PretrainedRuntime

        return PretrainedRuntime(model, options)
    if options.is_quantised and get_family(model.architecture.family).has_fast_runtime:
        return FastRuntime(model, options.threads)
    from simulflow.base.device import choose_device
    from simulflow.runtimes.torch_runtime import TorchRuntime

    return TorchRuntime(model, choose_device(options.device_type, options.threads))
