"""Builds the prompt with which each family of pretrained models was trained to translate."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import langcodes

from simulflow.errors import SimulflowError, require
from simulflow.models.pretrained.languages import (
    MADLAD_TOKEN,
    MARIAN_TOKEN,
    PAIR_TOKEN,
    describe_language,
    find_language_tokens,
    select_language_label,
)
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.text.languages import get_base_language, get_english_name, score_language_match

TEXT_FIELD = "{text}"
T5_PROMPT = "translate {source} to {target}: {text}"
CHAT_PROMPT = "Translate this {source} text into {target}. Write only the translation.\n\n{text}"
PLAIN_PROMPT = "{source}: {text}\n{target}:"
# Their published checkpoints were trained only to fill in masked spans.
_DENOISING_TYPES = ("mt5", "umt5", "longt5", "switch_transformers")
# An entry of the language table in TranslateGemma's chat template.
_TEMPLATE_LANGUAGE = re.compile(r"""["']([a-z]{2,3}(?:-\w+)*)["']\s*:\s*["'][A-Z]""")


@dataclass(frozen=True)
class PromptTemplate:
    """The native token ids around a source text."""

    prefix_ids: list[int]
    has_leading_space: bool  # Whether a space goes before the text.
    suffix_ids: list[int]
    decoder_start_ids: list[int]  # The first inputs of an encoder-decoder's decoder.
    stop_ids: list[int]  # Fine-tuning uses the first as the end token.
    is_chat: bool
    needs_prompt: bool  # Nothing selects the translation task, unless the model is fine-tuned.


class PromptTemplateBuilder:
    def __init__(
        self,
        reference: PretrainedReference,
        languages: Sequence[str] | None,
        config: Any,
        tokeniser: Any,
    ) -> None:
        self.reference, self.languages = reference, languages
        self.config, self.tokeniser = config, tokeniser
        # M2M100 may keep its languages outside its vocabulary.
        self.tokens = {*tokeniser.get_vocab(), *getattr(tokeniser, "lang_token_to_id", ())}
        # T5Gemma has an encoder, but continues its input as a decoder-only model does.
        self.is_language_model = not config.is_encoder_decoder or "gemma" in config.model_type
        self.is_chat = self.is_language_model and bool(tokeniser.chat_template)

    def build_template(self, generation_config: Any) -> PromptTemplate:
        """`generation_config` is the model's `GenerationConfig`."""
        tokeniser, has_encoder = self.tokeniser, self.config.is_encoder_decoder
        source_token, target_token = self._select_language_tokens()
        if source_token:
            tokeniser.src_lang = source_token.strip("_")
        prompt = self._build_prompt()
        needs_prompt = not (prompt or target_token or self.config.model_type == "marian") and bool(
            self.languages or self.config.model_type in _DENOISING_TYPES
        )
        prompt = prompt if TEXT_FIELD in prompt else prompt + TEXT_FIELD
        leading_ids, trailing_ids = ([], []) if self.is_chat else self._find_added_tokens()
        if self.is_chat:
            prompt = self._apply_chat_template(prompt)
        start_ids = []
        if has_encoder:
            start_id = generation_config.decoder_start_token_id
            start_ids = [generation_config.bos_token_id if start_id is None else start_id]
            start_ids.append(generation_config.forced_bos_token_id)
        if target_token:
            token_id = tokeniser.convert_tokens_to_ids(target_token)
            if not source_token:
                leading_ids.append(token_id)
            # The first mBART starts from the language's token. Others write it after their start.
            elif start_ids[0] == tokeniser.eos_token_id:
                start_ids[1] = token_id
            else:
                start_ids = [token_id]
        prefix, _, suffix = prompt.partition(TEXT_FIELD)
        suffix_ids, eos_ids = self._tokenise(suffix), generation_config.eos_token_id
        stop_ids = [tokeniser.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])]
        if self.is_chat:
            # The token that ends the user's turn also ends the model's.
            added = tokeniser.added_tokens_decoder
            stop_ids += [
                token for token in suffix_ids[:1] if token in added and added[token].special
            ]
        elif not has_encoder:
            stop_ids, trailing_ids = self._tokenise("\n")[-1:] + stop_ids, []
        template = PromptTemplate(
            leading_ids + self._tokenise(prefix.rstrip(" ")),
            prefix.endswith(" "),
            suffix_ids + trailing_ids,
            [token for token in start_ids if token is not None],
            [token for token in stop_ids if token is not None],
            self.is_chat,
            needs_prompt,
        )
        require(template.stop_ids, f"{self.reference.name} has no eos_token_id")
        require(
            template.decoder_start_ids or not has_encoder,
            f"{self.reference.name} has no decoder_start_token_id",
        )
        return template

    def _tokenise(self, text: str) -> list[int]:
        return list(self.tokeniser.encode(text, add_special_tokens=False)) if text else []

    def _find_added_tokens(self) -> tuple[list[int], list[int]]:
        """Return the ids that the tokeniser adds before and after any text."""
        text_ids, all_ids = self._tokenise("a"), self.tokeniser.encode("a")
        start = next(i for i in range(len(all_ids)) if all_ids[i : i + len(text_ids)] == text_ids)
        return all_ids[:start], all_ids[start + len(text_ids) :]

    def _build_prompt(self) -> str:
        """Return the user's prompt or the family's, with language names. It may be empty."""
        prompt = self.reference.prompt
        get_name: Callable[[str], str] = describe_language
        if self.config.model_type == "t5":
            get_name = get_english_name  # T5's task prefixes name no varieties.
        if prompt or self._has_translation_template():
            pass
        elif self.is_language_model:
            prompt = CHAT_PROMPT if self.is_chat else PLAIN_PROMPT
        elif codes := find_language_tokens(self.tokens, MADLAD_TOKEN):
            prompt = f"{self._select_label(codes, is_target=True)} {TEXT_FIELD}"
        elif self.config.model_type == "t5":
            self._check_t5_task()
            prompt = T5_PROMPT
        for index, field in enumerate(("{source}", "{target}")):
            if field in prompt:
                prompt = prompt.replace(field, get_name(self._require_languages()[index]))
        require(prompt.count(TEXT_FIELD) <= 1, f"a prompt can have {TEXT_FIELD} only once")
        return prompt or TEXT_FIELD * self.is_chat

    def _has_translation_template(self) -> bool:
        """TranslateGemma's template takes language codes, and writes the instruction itself."""
        return self.is_chat and "source_lang_code" in str(self.tokeniser.chat_template)

    def _apply_chat_template(self, prompt: str) -> str:
        """Some templates take a message's content only as a list of typed parts."""
        from jinja2 import TemplateError

        part = {"type": "text", "text": prompt}
        contents: list[Any] = [prompt, [part]]
        if self._has_translation_template():
            language_codes = {
                c: c for c in _TEMPLATE_LANGUAGE.findall(str(self.tokeniser.chat_template))
            }
            for side, language in zip(("source", "target"), self._require_languages(), strict=True):
                part[f"{side}_lang_code"] = (
                    self._select_label(language_codes, side == "target")
                    if language_codes
                    else langcodes.standardize_tag(language)
                )
            contents = [[part]]
        for content in contents:
            with suppress(TemplateError, TypeError):
                text: str = self.tokeniser.apply_chat_template(
                    [{"role": "user", "content": content}],
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=False,
                )
                if TEXT_FIELD in text:
                    return text
        raise SimulflowError(
            f"the chat template of {self.reference.name} rejects a user's text message"
        )

    def _check_t5_task(self) -> None:
        """The first T5 learnt three directions, and answers any other with one of those. Later
        ones, with gated feed-forward blocks, repeat its list of tasks but are not bound by it."""
        names = getattr(self.config, "task_specific_params", None) or ()
        tasks = [
            name.removeprefix("translation_") for name in names if name.startswith("translation")
        ]
        task = "_to_".join(map(get_base_language, self._require_languages()))
        require(
            not tasks or self.config.is_gated_act or task in tasks,
            f"{self.reference.name} translates only {', '.join(tasks).replace('_', ' ')}. To "
            "fine-tune it for another direction, give it a prompt",
        )

    def _require_languages(self) -> Sequence[str]:
        if not self.languages:
            raise SimulflowError(
                f"{self.reference.name} is multilingual. Give its languages, as in --langs de en"
            )
        return self.languages

    def _select_label(self, codes: dict[str, str], is_target: bool) -> str:
        language = self._require_languages()[is_target]
        return select_language_label(self.reference.name, codes, language, is_target)

    def _select_language_tokens(self) -> tuple[str | None, str | None]:
        """Marian has a token only for the target, and reads it in the source."""
        has_source_token = hasattr(self.tokeniser, "src_lang")
        codes = find_language_tokens(self.tokens, PAIR_TOKEN if has_source_token else MARIAN_TOKEN)
        if not codes or self.reference.prompt.startswith(">>"):
            return None, None
        if has_source_token:
            return self._select_label(codes, False), self._select_label(codes, True)
        # A model with one target language may have unused tokens of others.
        target, declared = (
            self._require_languages()[1],
            getattr(self.tokeniser, "target_lang", None),
        )
        has_token = any(score_language_match(code, target) for code in codes.values())
        if declared and score_language_match(declared, target) and not has_token:
            return None, None
        return None, self._select_label(codes, True)
