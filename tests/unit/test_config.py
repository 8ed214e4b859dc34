from itertools import product

import pytest
import yaml

from simulflow import SimulflowError
from simulflow.config.experiment import ROUND_TRIP_NETWORKS, parse_config
from simulflow.workflow.corpus_id import MAIN_CORPUS
from simulflow.workflow.plan import ExampleVariant, ExperimentPlan
from simulflow.workflow.project import ROOT

MINIMAL_CONFIG = """
source: de
target: en
corpora: {mine: {file: train.tsv}}
dev: {file: dev.tsv}
tests: {test: {file: test.tsv}}
"""


def parse_overrides(overrides=""):
    return parse_config(
        yaml.safe_load(MINIMAL_CONFIG) | (yaml.safe_load(overrides) or {}), "x", "x.yaml"
    )


def parse_systems(overrides):
    return {name: run.system for name, run in parse_overrides(overrides).systems.items()}


def test_literals_key_reaches_every_setting():
    runs = parse_overrides("systems: {reta: {}, plain: {network: reta, literals: false}}").systems
    assert all(point["literals"] is False for point in runs["plain"].sweep)
    assert runs["plain"].untuned_settings == {"literals": False}
    assert runs["reta"].untuned_settings == {}


def test_values_that_yaml_misreads_are_converted():
    config = parse_overrides(
        "{source: no, training: {learning_rate: 5e-4, steps: 7}, tests: {2016: {file: a.tsv}}}"
    )
    assert config.source == "no" and list(config.tests) == ["2016"]
    reta, fretna = (run.system for run in config.systems.values())
    assert (reta.training.learning_rate, fretna.training.steps, fretna.teacher) == (5e-4, 7, "reta")
    run = parse_overrides(
        "{budget: {ne: 1e-3}, systems: {reta: {sweep: {bias: [1e-1], mask: 2}}}}"
    ).systems
    assert (run["reta"].sweep, run["reta"].budget) == ([{"bias": 0.1, "mask": 2}], {"ne": 0.001})


def test_seeds_share_teacher_by_default():
    template = (
        "systems: {reta: {seeds: 2}, fretna: {teacher: reta, seeds: 2%s}, levt: {network: fretna}}"
    )
    shared = parse_systems(template % "")
    assert list(shared) == [
        name + suffix for name in ("reta", "fretna", "levt") for suffix in ("", "-seed2")
    ]
    assert (shared["fretna-seed2"].teacher, shared["fretna-seed2"].training.seed) == ("reta", 2)
    assert shared["levt-seed2"].network == "fretna-seed2"
    assert (
        parse_systems(template % ", share_teacher: false")["fretna-seed2"].teacher == "reta-seed2"
    )
    assert ExperimentPlan(parse_overrides(template % "")).runs_by_system["levt"] == [
        "levt",
        "levt-seed2",
    ]


def test_lists_expand_into_systems_that_match_their_parents():
    systems = parse_systems(
        "{model: {width: [64, 128]}, systems: {reta: , fretna: {teacher: reta, training: "
        "{learning_rate: [1e-3, 0.01]}}, levt: {network: fretna-width-64-learning_rate-0.01}}}"
    )
    students = [student for name, student in systems.items() if name.startswith("fretna")]
    assert [(student.model.width, student.training.learning_rate) for student in students] == list(
        product((64, 128), (0.001, 0.01))
    )
    assert all(student.teacher == f"reta-width-{student.model.width}" for student in students)
    assert len(systems) == 7 and systems["levt"].network in systems

    config = parse_overrides(
        "{systems: {reta: {training: {steps: [1, 2]}}, fretna: {teacher: reta}}, "
        "evaluation: {baseline: fretna}}"
    )
    assert config.systems["fretna-reta-steps-2"].system.teacher == "reta-steps-2"
    assert ExperimentPlan(config).baseline == "fretna-reta-steps-1"


def test_architecture_is_inherited_from_teacher_or_start_from():
    systems = parse_systems(
        "{model: {heads: 2}, systems: {reta: {model: {width: 256, heads: 8}}, waitk: {start_from: "
        "reta}, fretna: {teacher: reta}, levt: {teacher: reta, model: {width: 64}}}}"
    )
    models = [systems[name].model for name in ("waitk", "fretna", "levt")]
    assert [(model.width, model.heads) for model in models] == [(256, 8), (256, 2), (64, 2)]


def test_corpus_ids_name_result_directories():
    config = parse_overrides(
        "{style: {file: a.tsv}, pivots: {fr: {file: b.tsv}}, systems: {reta: , "
        "levt: {teacher: reta, restyled: true, source_order: true, augment: 0.5}, "
        "waitk: {start_from: reta, adapt: {file: c.tsv}}}}"
    )
    plan = ExperimentPlan(config)
    restyled, paraphrased = plan.list_training_corpora("levt")
    assert str(paraphrased) == "streamed-reta+style+paraphrased-0.5"
    assert paraphrased.parent == restyled == plan.corpus_ids["streamed-reta+style"]
    assert plan.corpora_to_restyle == [restyled.parent] == [plan.corpus_ids["streamed-reta"]]
    assert restyled.parent.parent == plan.corpus_ids["adapt-waitk"].aligner_corpus == MAIN_CORPUS
    assert plan.get_languages(plan.corpus_ids["pivot-fr"]) == ("fr", "en")


def test_system_name_implies_lstm_only_without_policy():
    config = parse_overrides(
        "systems: {reta: , text-only: , image-global: {policy: fretna, teacher: reta}}"
    )
    assert config.systems["text-only"].system.model.family == "lstm"
    assert config.systems["text-only"].budget == {} != config.systems["reta"].budget
    assert config.systems["image-global"].system.model == config.systems["reta"].system.model


def test_round_trip_networks_ignore_image_setting():
    plan = ExperimentPlan(
        parse_overrides(
            "{model: {image: first}, style: {transcripts: {file: a.txt}}, "
            "corpora: {mine: {source: a, target: b, images: c.npy}}}"
        )
    )
    assert [plan.get_variant(name) for name in ROUND_TRIP_NETWORKS.values()] == [
        ExampleVariant(is_reversed=True),
        ExampleVariant(),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("{}", False),
        ("style: {file: a.tsv}", False),
        ("paraphrases: false", False),
        ("paraphrases:", True),
        ("paraphrases: {max_short: 3}", True),
        ("pivots: {fr: {file: a.tsv}}", True),
        ("budget: {meteor_para: 30}", True),
    ],
)
def test_config_enables_paraphrase_tables(overrides, expected):
    assert parse_overrides(overrides).needs_paraphrases == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainig: {}", "unknown key 'trainig' .did you mean 'training'"),
        ("training: {Steps: 3}", "unknown key 'training.Steps' .did you mean 'steps'"),
        ("systems: {reta: {model: {widht: 64}}}", "unknown key 'systems.reta.model.widht'"),
        ("dev: {file: {path: a, sha: b}}", "unknown key 'dev.file.sha'"),
        ("training: {steps: many}", "training.steps: should be a valid integer"),
        ("training: 3", "training: should be a mapping"),
        ("model: {width: 100}", "model: width must be a multiple"),
        ("source: german!", "not a language code"),
        ("dev: {source: a}", "dev: give either 'file', or 'source' and 'target'"),
        ("tests: {'../up': {file: a}}", "must be letters"),
        ("systems: {mine: {}}", "'systems.mine.policy' is missing"),
        ("systems: {reta: {sweep: {k: [1]}}}", "reta has no setting 'k'"),
        ("systems: {fretna: {teacher: reta}}", "'reta', which is not a system"),
        ("systems: {reta: {teacher: reta}}", "cycle"),
        ("systems: {reta: , levt: {network: reta}}", "cannot run the network"),
        ("resources: {gpus: 2}", "batches_per_step must be at least 2"),
        ("systems: {reta: {swep: {}}}", "unknown key 'systems.reta.swep' .did you mean 'sweep'"),
        ("systems: {a: {callable: 'a:b', teacher: c}}", "has callable, so it cannot set teacher"),
        ("systems: {a: {callable: 'a:b'}, reta: {start_from: a}}", "a, which has no network"),
        ("systems: {reta: , waitk: {start_from: reta, model: {width: 64}}}", "width is 128, so"),
        ("systems: {reta: , text-only: {teacher: reta}}", "stands for an LSTM"),
        ("systems: {reta: , text-only: {start_from: reta}}", "stands for an LSTM"),
        ("{engine: fairseq, systems: {text-only: }}", "stands for an LSTM"),
        ("systems: {fretna: {model: {family: lstm}}}", "lstm model can run only reta"),
        ("systems: {reta: {seeds: 0}}", "seeds must be at least 1"),
        ("systems: {reta: {seeds: 2}, reta-seed2: {policy: reta}}", "two systems would be named"),
        ("systems: {reta: , levt: {teacher: reta, seeds: 2, share_teacher: no}}", "as many seeds"),
        ("systems: {reta: , alignatt: {network: reta, seeds: 2}}", "reta needs 2 seeds too"),
        ("training: {steps: []}", "list of values for steps is empty"),
        ("budget: {lal: 2}", "cannot limit 'lal'"),
        ("corpora: ", "'corpora' is missing, and systems.reta is to be trained"),
        ("systems: {mine: {policy: 'nowhere.py:f'}}", "cannot load nowhere.py:f"),
        ("style: {transcripts: {file: a}, round_trip: {out: reta}}", "goes the other way"),
    ],
)
def test_invalid_config_error_names_the_key(overrides, message):
    with pytest.raises(SimulflowError, match=f"x.yaml: .*{message}"):
        parse_overrides(overrides)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.stem
)
def test_shipped_configs_are_valid(path):
    assert parse_config(yaml.safe_load(path.read_text()), "x", "").is_synthetic == (
        path.stem == "config"
    )
