import pytest

from simulflow import SimulflowError
from simulflow.experiment.tuning import Trial, format_settings, select_pareto_frontier, select_trial
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.settings import DEFAULT_BUDGET, ScoringSettings
from tests.support.files import write_lines


def create_trial(bleu, error=0.0, **scores):
    scores = {"bleu": bleu, "laal": 1, "ne": 0, "frozen": 0, "degeneracy": 0} | scores
    return Trial({"bleu": bleu}, bleu, {name: (value, error) for name, value in scores.items()})


def select_bleu(trials, **budget):
    best, is_within_budget = select_trial(trials, budget, METRICS)
    return best.bleu, is_within_budget


def test_best_trial_within_margin_is_selected_or_else_the_closest():
    trials = [
        create_trial(40, laal=3),
        create_trial(39, laal=2.45, error=0.02),
        create_trial(38, laal=2, ne=0.05),
        create_trial(30, ne=0.3),
    ]
    assert select_bleu(trials, laal=2.5, ne=0.1) == (38, True)
    assert select_bleu(trials[:2], laal=2.5, ne=0.1) == (39, True)
    assert select_bleu(trials) == (40, True)
    assert select_bleu(trials, laal=1.8, ne=0.1) == (38, False)
    assert select_pareto_frontier([*trials, create_trial(37, laal=2.1, ne=0.06)], 9) == trials[::-1]


def test_degenerate_trial_is_selected_only_without_alternatives():
    trials = [
        create_trial(42, degeneracy=25),
        create_trial(41, degeneracy=-21),
        create_trial(35, laal=3),
    ]
    assert select_bleu(trials) == (35, True)
    assert select_bleu(trials, laal=2.5) == (35, False)
    assert select_bleu(trials[:2], laal=2.5) == (42, True)


def test_default_budget_limits_frozen_score():
    assert select_bleu(
        [create_trial(42, frozen=14), create_trial(41, frozen=3)], **DEFAULT_BUDGET
    ) == (41, True)


@pytest.mark.parametrize("name", sorted(METRICS.keys() - {"bleu"}))
def test_every_score_can_be_limited_in_its_own_direction(name):
    infeasible, feasible = (5, 15) if name in ("chrf", "meteor", "meteor_para") else (15, 5)
    budget = ScoringSettings("en").validate_budget({name: 10})
    assert name in ScoringSettings("en").restrict_for_tuning(budget).metrics
    assert select_bleu(
        [create_trial(40, **{name: infeasible}), create_trial(30, **{name: feasible})], **budget
    ) == (30, True)


def test_undefined_score_is_outside_budget():
    assert select_bleu([create_trial(40), create_trial(30, yaal=3)], yaal=2) == (30, False)
    assert select_bleu(
        [create_trial(40, laal=9), create_trial(30, laal=3)], laal=2, laal_ca=900
    ) == (30, False)


def test_user_metric_can_be_limited(tmp_path):
    file = write_lines(tmp_path / "my.py", "def size(sentence):", "    return len(sentence.final)")
    scoring = ScoringSettings("en", user_metrics=(f"{file}:size",))
    budget = scoring.validate_budget({"size": 5, "laal": None})
    trials = [create_trial(40, size=6), create_trial(30, size=4)]
    assert select_trial(trials, budget, scoring.restrict_for_tuning(budget).metrics) == (
        trials[1],
        True,
    )
    assert not scoring.restrict_for_tuning({"laal": 2}).user_metrics
    with pytest.raises(SimulflowError, match=r"cannot limit 'sise'.*, size"):
        scoring.validate_budget({"sise": 5})


def test_formatted_settings_are_a_valid_filename():
    settings = {"k": 3, "p": 0.50, "eager": True, "mode": "../a b"}
    assert format_settings(settings) == "k=3,p=0.5,eager=true,mode=..%2Fa%20b"
