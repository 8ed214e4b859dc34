import pytest

import simulflow
from simulflow.base.device import choose_device
from simulflow.models.settings import EOS
from simulflow.runtimes.parallel_requests import FillPlaceholders, PlanEdits
from simulflow.runtimes.requests import Encode
from simulflow.training.loop import train_model
from tests.support.corpora import generate_reordering_pairs

pytestmark = pytest.mark.slow
SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(100, 1), strict=True)


@pytest.fixture(scope="module")
def model_directory(make_training_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parallel")
    run = make_training_run("parallel-levt", directory, steps=800, edit_share=1)
    train_model(run, choose_device("auto", 1))
    return run.output_directory


def record_decoder_requests(translator):
    """Return a list that collects the types of the fast runtime's requests, except `Encode`."""
    runtime, request_types = translator.backend.runtime, []
    answer_request = runtime.answer_request

    def record_and_answer(request):
        if not isinstance(request, Encode):
            request_types.append(type(request))
        return answer_request(request)

    runtime.answer_request = record_and_answer
    return request_types


@pytest.mark.parametrize("runtime", ["fast", "torch"])
def test_late_verb_is_inserted_into_displayed_output(model_directory, runtime):
    translator = simulflow.load(model_directory, runtime=runtime, confidence=0.1)
    traces = list(translator.generate_traces(SOURCES))
    assert sum(trace.final == target for trace, target in zip(traces, TARGETS, strict=True)) >= 90
    assert sum(not trace.final.startswith(trace.outputs[-2]) for trace in traces) >= 50


def test_full_sentence_is_filled_in_one_pass(model_directory):
    translator = simulflow.load(model_directory, keep_above=0, rounds=1)
    request_types = record_decoder_requests(translator)
    hypotheses = list(translator.translate_lines(SOURCES))
    assert sum(map(str.__eq__, hypotheses, TARGETS)) >= 70
    assert request_types == [PlanEdits, FillPlaceholders] * len(SOURCES)


def test_round_takes_at_most_three_passes(model_directory):
    translator = simulflow.load(model_directory, rounds=1)
    request_types = record_decoder_requests(translator)
    traces = list(translator.generate_traces(SOURCES))
    assert sum(trace.passes for trace in traces) == len(request_types)
    assert all(trace.passes <= 3 * len(trace.outputs) for trace in traces)


@pytest.mark.parametrize(
    "settings",
    [{"agreement": 1}, {"revise_above": 1}, {"deletion_bias": 1e4, "placeholder_bias": 1e4}],
)
def test_stability_settings_preserve_displayed_words(model_directory, settings):
    translator = simulflow.load(model_directory, confidence=0.3, **settings)
    for trace in translator.generate_traces(SOURCES):
        previous, final = (output.split() for output in trace.outputs[-2:])
        # The positional bias still allows deleting the last token.
        expected = previous[:-1] if "deletion_bias" in settings else previous
        assert final[: len(expected)] == expected


def test_fast_runtime_matches_torch_runtime(model_directory):
    def request_edits(source, draft, counts):
        memory = yield Encode(source)
        return (yield PlanEdits(memory, draft)), (yield FillPlaceholders(memory, draft, counts))

    backends = [simulflow.load(model_directory, runtime=name).backend for name in ("fast", "torch")]
    cases = []
    for pair in zip(SOURCES[:20], TARGETS, strict=False):
        source, target = (backends[0].tokeniser.encode(text.split()) for text in pair)
        draft = target[:1] + target[2:-1]
        cases.append(([*source, EOS], draft, [0] * len(draft) + [1]))
        cases.append(([*source, EOS], [], [len(target)]))
    results = (
        backend.runtime.run_tasks(request_edits(*case) for case in cases) for backend in backends
    )
    for (plan, tokens), (expected_plan, expected_tokens) in zip(*results, strict=True):
        for logits, expected_logits in zip(plan, expected_plan, strict=True):
            assert logits == pytest.approx(expected_logits, abs=0.6)
        for token, expected_token in zip(tokens, expected_tokens, strict=True):
            (token_id, prob), (expected_id, expected_prob) = token, expected_token
            assert prob == pytest.approx(expected_prob, abs=0.1)
            assert token_id == expected_id or prob < 0.6
