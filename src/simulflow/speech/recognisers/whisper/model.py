"""Loading a Whisper model, in the form that `encoder` and `decoder` run."""

from typing import Any

import torch
from torch import Tensor, nn

from simulflow.base.device import choose_device, get_compute_dtype
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.runtimes.options import RuntimeOptions
from simulflow.speech.recognisers.whisper.encoder import encode_silence
from simulflow.speech.recognisers.whisper.kv_pool import WhisperCachePool, count_row_elements
from simulflow.speech.recognisers.whisper.runtime import WhisperRuntime
from simulflow.speech.recognisers.whisper.transcriber import WhisperTranscriber
from simulflow.speech.recognisers.whisper.vocabulary import WhisperVocabulary
from simulflow.speech.settings import ListenerSettings


class WhisperRecogniser:
    """A `Recogniser` that holds a Whisper model's weights and vocabulary."""

    def __init__(
        self, name: str, runtime: str = "fast", threads: int = 1, dtype: torch.dtype | None = None
    ) -> None:
        """See `load_recogniser`. `dtype` defaults to half precision on a GPU that supports it."""
        options = RuntimeOptions(runtime, threads)
        reference = PretrainedReference.from_name(name, "", None)
        self.device = choose_device(options.device_type, threads)
        self.dtype = dtype or (
            get_compute_dtype(self.device) if options.uses_gpu else torch.float32
        )
        network = reference.load_component("WhisperForConditionalGeneration", dtype=self.dtype)
        network.requires_grad_(False).eval().to(self.device)
        self.encoder, self.decoder = network.model.encoder, network.model.decoder
        for layer in (*self.encoder.layers, *self.decoder.layers):
            _fuse_projections(layer.self_attn, "qkv")
        for layer in self.decoder.layers:
            _fuse_projections(layer.encoder_attn, "kv")
        if options.is_quantised:
            from simulflow.runtimes.quantisation import quantise_network

            quantise_network(network)
        self.config, self.output_projection = network.config, network.proj_out
        # The models with a pruned decoder (turbo, and the distilled ones) never saw translations.
        can_translate = self.config.decoder_layers >= self.config.encoder_layers
        self.vocabulary = WhisperVocabulary(
            name,
            reference.load_component("AutoTokenizer"),
            network.generation_config,
            can_translate,
        )
        self.penalties = self.vocabulary.create_penalties(self.config.vocab_size).to(self.device)
        filters = reference.load_component("AutoFeatureExtractor").mel_filters.T
        self.mel_filters = torch.tensor(filters, dtype=torch.float32, device=self.device)
        self.max_frames: int = self.config.max_source_positions
        self.alignment_heads = self._select_alignment_heads(network.generation_config)
        with torch.inference_mode():
            self.silence_pool = encode_silence(self)

    @property
    def talk_cache_bytes(self) -> int:
        return count_row_elements(self.config) * self.dtype.itemsize

    def validate_task(self, language: str, is_translating: bool) -> None:
        self.vocabulary.build_task_prompt(language, is_translating)

    def create_transcriber(
        self, language: str, is_translating: bool, settings: ListenerSettings
    ) -> WhisperTranscriber:
        return WhisperTranscriber(self, language, is_translating, settings)

    def create_runtime(self, talk_count: int = 1) -> WhisperRuntime:
        return WhisperRuntime(self, talk_count)

    def create_pool(self, talk_count: int) -> WhisperCachePool:
        """Allocate the keys and values of `talk_count` talks."""
        return WhisperCachePool(self.config, talk_count, self.device, self.dtype)

    def _select_alignment_heads(self, generation_config: Any) -> list[Tensor]:
        """Return, per decoder layer, the cross-attention heads that align tokens with frames.

        A distilled model may list its teacher's heads, in layers that it does not have. It then
        gets the same default as a model that lists none: the upper half of the layers."""
        layer_count, head_count = self.config.decoder_layers, self.config.decoder_attention_heads
        pairs = getattr(generation_config, "alignment_heads", None)
        if not pairs or any(layer >= layer_count or head >= head_count for layer, head in pairs):
            upper_half = range(layer_count // 2, layer_count)
            pairs = [(layer, head) for layer in upper_half for head in range(head_count)]
        by_layer = ([head for layer, head in pairs if layer == n] for n in range(layer_count))
        return [torch.tensor(heads, dtype=torch.int64, device=self.device) for heads in by_layer]


def _fuse_projections(attention: Any, names: str) -> None:
    """Replace `k_proj` and `v_proj` with `kv_proj` if `names` is "kv", for one matrix product."""
    parts = [attention.get_submodule(f"{name}_proj") for name in names]
    fused = nn.Linear(parts[0].in_features, len(parts) * parts[0].out_features, device="meta")
    biases = [p.weight.new_zeros(p.out_features) if p.bias is None else p.bias for p in parts]
    fused.weight = nn.Parameter(torch.cat([part.weight for part in parts]), requires_grad=False)
    fused.bias = nn.Parameter(torch.cat(biases), requires_grad=False)
    for name in names:
        delattr(attention, f"{name}_proj")
    attention.register_module(f"{names}_proj", fused)
