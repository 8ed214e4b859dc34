"""Tiny random models of transformers' real classes, each with a real tokeniser."""

import io
import json

import pytest
import sentencepiece
import tokenizers
import torch
import transformers

from tests.support.corpora import generate_reordering_pairs

LINES = [text for pair in generate_reordering_pairs(200, 0) for text in pair[:2]]
LINES += ["translate German to English: Translate this text into. Write only the translation, ?-"]
SHAPE = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32}
SHAPE |= {"decoder_ffn_dim": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
SHAPE |= {"init_std": 0.3}
CHAT = "{% for m in messages %}<user>{{ m.content }}<end>\n{% endfor %}<model>\n"
TRANSLATION_TEMPLATE = (
    '{% set languages = {"de": "German", "en": "English", "pt": "Portuguese", '
    '"pt-BR": "Portuguese", "zh": "Chinese", "zh-Hant": "Chinese"} %}'
    "{% if messages[0].content is string %}{{ raise_exception('content must be a list') }}"
    "{% endif %}{% set part = messages[0].content[0] %}"
    "<user>{{ languages[part.source_lang_code] + ' to ' + languages[part.target_lang_code] }}"
    " ({{ part.target_lang_code }}):\n{{ part.text | trim }}<end>\n<model>\n"
)
DECODER_SHAPE = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
DECODER_SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
GEMMA_SHAPE = DECODER_SHAPE | {"head_dim": 16, "sliding_window": 8}
GEMMA_SHAPE |= {"layer_types": ["sliding_attention", "full_attention"]}
# The last two layers reuse the keys and values of the first two.
SHARED_KV_SHAPE = GEMMA_SHAPE | {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
SHARED_KV_SHAPE |= {"layer_types": GEMMA_SHAPE["layer_types"] * 2}
SHARED_KV_SHAPE |= {"vocab_size_per_layer_input": 330, "hidden_size_per_layer_input": 16}
VISION_SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION_SHAPE |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
CHAT_CONFIGS = {
    "chat": ("LlamaConfig", DECODER_SHAPE),
    "gemma3n": ("Gemma3nTextConfig", SHARED_KV_SHAPE | {"laurel_rank": 16}),
    "gemma4": ("Gemma4TextConfig", SHARED_KV_SHAPE | {"global_head_dim": 32}),
    "qwen3_5": (
        "Qwen3_5TextConfig",
        DECODER_SHAPE
        | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
        | {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    ),
    "lfm2": ("Lfm2Config", DECODER_SHAPE | {"layer_types": ["conv", "full_attention"]}),
}
T5_CONFIGS = {"T5": "T5Config", "Madlad": "T5Config", "MT5": "MT5Config", "UMT5": "UMT5Config"}
LANGUAGE_TOKENS = {
    "Marian": [">>eng<<", ">>fra<<", ">>por<<", ">>pob<<", ">>cmn_Hans<<", ">>cmn_Hant<<"],
    "Madlad": ["<2en>", "<2fr>", "<2fr_CA>", "<2zh>", "<2zh_Hant>", "<2translate>"],
}
FAMILIES = [*T5_CONFIGS, "Marian", "M2M100", "Nllb", "MBart50", "MBart", *CHAT_CONFIGS, "prompt"]
FAMILIES += ["translategemma", "t5gemma", "t5gemma2"]


@pytest.fixture(scope="module")
def short_outputs():
    """A random model seldom generates its end token, and so runs to the length limit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simulflow.models.pretrained.vocabulary.MAX_LENGTH_RATIO", 0)
        yield


def save_tiny_model(family, directory, **t5_options):
    directory.mkdir(exist_ok=True)
    torch.manual_seed(0)
    tokeniser = (
        _train_byte_level_tokeniser(family)
        if family.islower()
        else _train_sentencepiece_tokeniser(family, directory)
    )
    size = len(tokeniser) + (120 if family == "M2M100" else 0)
    ids = {"vocab_size": size, "eos_token_id": tokeniser.eos_token_id}
    ids |= {"pad_token_id": tokeniser.pad_token_id, "tie_word_embeddings": family == "Marian"}
    if family in T5_CONFIGS:
        shape = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
        config = getattr(transformers, T5_CONFIGS[family])(
            **ids, **shape | t5_options, decoder_start_token_id=0
        )
    elif family in CHAT_CONFIGS:
        name, shape = CHAT_CONFIGS[family]
        config = getattr(transformers, name)(**ids, **shape, bos_token_id=None)
    elif "gemma" in family:
        config = _build_composite_config(family, ids)
    elif family == "prompt":
        shape = {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2}
        config = transformers.GPT2Config(**ids, **shape, bos_token_id=None)
    else:
        start_ids = {"MBart": None, "Marian": tokeniser.pad_token_id}
        name = {"Nllb": "M2M100", "MBart50": "MBart"}.get(family, family)
        config = getattr(transformers, f"{name}Config")(
            **ids, **SHAPE, decoder_start_token_id=start_ids.get(family, tokeniser.eos_token_id)
        )
    get_auto_class(config).from_config(config).save_pretrained(directory)
    tokeniser.save_pretrained(directory)
    return str(directory)


def _build_composite_config(family, ids):
    text = GEMMA_SHAPE | ids | {"bos_token_id": 1, "pad_token_id": 2}
    with_vision = {"text_config": text, "vision_config": VISION_SHAPE, "mm_tokens_per_image": 4}
    shared = {"initializer_range": 0.2, "tie_word_embeddings": False}
    if family == "translategemma":
        return transformers.Gemma3Config(**with_vision, **shared)
    shared |= {"vocab_size": ids["vocab_size"]}
    if family == "t5gemma":
        return transformers.T5GemmaConfig(encoder=text, decoder=dict(text), **shared)
    return transformers.T5Gemma2Config(encoder=with_vision, decoder=dict(text), **shared)


def get_auto_class(config):
    class_suffix = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    return getattr(transformers, f"AutoModelFor{class_suffix}")


def _train_byte_level_tokeniser(family):
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(LINES, 330, special_tokens=["<end>", "<user>", "<model>"])
    templates = {"prompt": None, "t5gemma2": None, "translategemma": TRANSLATION_TEMPLATE}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer,
        eos_token="<end>",
        chat_template=templates.get(family, CHAT),
    )


def _train_sentencepiece_tokeniser(family, directory):
    model, file = io.BytesIO(), directory / "sentencepiece.bpe.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=60,
        character_coverage=1,
        minloglevel=2,
    )
    file.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    is_t5 = family in T5_CONFIGS
    special_tokens = ["<pad>", "</s>", "<unk>"] if is_t5 else ["<s>", "<pad>", "</s>", "<unk>"]
    tokens = [*special_tokens, *processor.id_to_piece(list(range(3, 60)))]
    tokens += LANGUAGE_TOKENS.get(family, [])
    token_ids = {token: index for index, token in enumerate(tokens)}
    if family in ("M2M100", "Marian"):
        (vocabulary := directory / "vocab.json").write_text(json.dumps(token_ids))
        if family == "Marian":
            return transformers.MarianTokenizer(str(file), str(file), str(vocabulary))
        return transformers.M2M100Tokenizer(str(vocabulary), str(file))
    if family == "Nllb":
        return transformers.NllbTokenizer(vocab=token_ids, merges=[])
    scored_tokens = [(token, -1.0) for token in tokens]
    if is_t5:
        return transformers.T5Tokenizer(vocab=scored_tokens, extra_ids=0)
    return getattr(transformers, f"{family}Tokenizer")(vocab=scored_tokens)
