"""Any model as an agent: simuleval --agent-class simulflow.serving.agent.Agent --model DIR"""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import ReadAction, WriteAction
from simuleval.utils import entrypoint

from simulflow import SimulflowError
from simulflow.base.settings import parse_assignments
from simulflow.text.words import split_bare_words
from simulflow.translation.translator import Translator


@entrypoint
class Agent(TextToTextAgent):
    """A SimulEval agent. SimulEval cannot retract a word, so a policy that revises its output runs
    with `agreement=1`, which commits each word when it is displayed."""

    def __init__(self, args: Namespace) -> None:
        try:
            overrides = parse_assignments(args.set)
            translator = Translator.from_name(
                args.model, "fast", 1, overrides, args.langs, args.prompt
            )
            decoding = translator.decoding
            if not decoding.append_only:
                stabilisers = replace(decoding.stabilisers, agreement=1)
                decoding = replace(decoding, stabilisers=stabilisers)
            self.translator = Translator(translator.backend, decoding)
        except SimulflowError as error:
            sys.exit(f"error: {error}")
        super().__init__(args)

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--model", required=True, help="A model directory or pretrained model.")
        parser.add_argument("--langs", nargs=2, help="For a pretrained model, as de en.")
        parser.add_argument("--prompt", default="", help="For a pretrained model.")
        parser.add_argument("--set", action="append", help="A decoding setting, as agreement=2.")

    def reset(self) -> None:
        super().reset()
        self.stream, self.read_word_count, self.written_word_count = self.translator.stream(), 0, 0

    def policy(self) -> Any:
        source, last = self.states.source, self.states.source_finished
        words = split_bare_words(self.stream.push(" ".join(source[self.read_word_count :]), last))
        new_text = " ".join(words[self.written_word_count :])
        self.read_word_count, self.written_word_count = len(source), len(words)
        return WriteAction(new_text, finished=last) if new_text or last else ReadAction()
