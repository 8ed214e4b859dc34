import time

import pytest

import simulflow
from simulflow import SimulflowError
from simulflow.experiment.distil import translate_in_source_order


def translate_with_guess(prefix):
    """Append a wrong word, which the next source word replaces."""
    return prefix.upper() if prefix.endswith(".") else f"{prefix.upper()} hm{len(prefix)}"


def test_function_streams_with_each_stabiliser():
    def stream_outputs(**settings):
        return next(
            simulflow.from_function(translate_with_guess, **settings).generate_traces(["a b c."])
        ).outputs

    assert stream_outputs() == ["A hm1", "A B hm3", "A B C."]
    assert stream_outputs(mask=1) == stream_outputs(dynamic_mask=1) == ["A", "A B", "A B C."]
    assert stream_outputs(agreement=2) == ["", "A", "A B C."]
    assert stream_outputs(agreement=1) == ["A hm1", "A hm1 hm3", "A hm1 hm3"]
    with pytest.raises(SimulflowError, match="outside has no setting 'beam'"):
        stream_outputs(beam=2)
    with pytest.raises(SimulflowError, match="returned None"):
        simulflow.from_function(lambda _: None).stream().push("a")


def test_function_receives_committed_and_last_keywords():
    calls = []

    def translate(prefix, committed, last):
        calls.append((committed, last))
        return f"{committed} {prefix[-1].upper()}"

    trace = next(simulflow.from_function(translate, agreement=1).generate_traces(["a b c"]))
    assert trace.outputs == ["A", "A B", "A B C"]
    assert calls == [("", False), ("A", False), ("A B", True)]


def test_streamed_target_is_kept_only_if_close_to_offline_quality():
    def translate_as_teacher(prefix, committed, last):
        words = prefix.upper().split()
        return " ".join(reversed(words) if last and not committed else words)

    backend = simulflow.from_function(translate_as_teacher).backend
    sources, offline_translations = ["morgen kommen wir"] * 2, ["WIR KOMMEN MORGEN"] * 2
    references = ["MORGEN KOMMEN WIR", "WIR KOMMEN MORGEN"]
    assert (
        translate_in_source_order(backend, sources, references, offline_translations) == references
    )


def test_trace_records_duration_of_each_update():
    def translate_slowly(prefix):
        time.sleep(0.002)
        return prefix

    trace = next(simulflow.from_function(translate_slowly).generate_traces(["a b c"]))
    assert len(trace.ms) == 3 and min(trace.ms) >= 2


def test_processors_preprocess_in_order_and_postprocess_in_reverse():
    class SuffixProcessor:
        def __init__(self, suffix):
            self.suffix = suffix

        def preprocess(self, words, complete):
            return [word + self.suffix for word in words]

        def postprocess(self, text, complete):
            return text + self.suffix * complete

    translator = simulflow.from_function(str.upper)
    translator.processor_factories += [lambda: SuffixProcessor("x"), lambda: SuffixProcessor("y")]
    assert next(translator.generate_traces(["a b"])).outputs == ["AXY", "AXY BXYyx"]
