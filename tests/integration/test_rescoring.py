from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simulflow
from simulflow import SimulflowError
from simulflow.align.bitext import add_token_columns, build_links_column
from simulflow.base.arrays import read_arrays
from simulflow.models.model import Model
from simulflow.models.settings import RESCORERS_FILENAME, SENTENCEPIECE_FILENAME
from simulflow.runtimes.factory import create_network_backend
from simulflow.streaming.policies.retranslation import RESCORERS, build_rescoring_sweep
from simulflow.streaming.policy import expand_sweep
from simulflow.streaming.rescoring import Rescorers
from simulflow.training.rescorers import fit_rescorers
from tests.support.corpora import generate_reordering_pairs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model_directory(trained_models, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rescoring")
    sources, targets, links = zip(*generate_reordering_pairs(1000, 0), strict=True)
    pairs = add_token_columns(pa.table({"source": sources, "target": targets}))
    pq.write_table(pairs.append_column("links", build_links_column(links)), directory / "corpus")
    fit_rescorers(
        directory / "corpus",
        trained_models["reta"] / SENTENCEPIECE_FILENAME,
        1,
        directory / "fitted",
    )
    replace(
        Model.load(trained_models["reta"]),
        extras={RESCORERS_FILENAME: read_arrays(directory / "fitted")},
    ).save(directory)
    return directory


def test_each_rescorer_penalises_its_error_type(model_directory):
    model = Model.load(model_directory)
    texts = "eins zwei drei sieht", "one sees two three", "sees one three two", "one sees nine ten"
    source, *hypotheses = (model.vocabulary.encode(text.split()) for text in texts)
    (log_probs, similarities, coverages) = (
        Rescorers(create_network_backend(model)).score_hypotheses(source, hypotheses).T
    )
    assert log_probs[0] > log_probs[1] + 0.5 and similarities[0] == pytest.approx(
        similarities[1], abs=1e-5
    )
    assert similarities[0] > similarities[2] + 0.2
    assert coverages.tolist() == [1, 1, 0.5]


def test_weights_change_selected_hypothesis_and_sweep_includes_no_rescorer(
    model_directory, trained_models
):
    sources, targets, _ = zip(*generate_reordering_pairs(20, 4), strict=True)

    def count_correct(**weights):
        return sum(
            map(
                str.__eq__,
                simulflow.load(model_directory, beam=4, **weights).translate_lines(sources),
                targets,
            )
        )

    assert (
        count_correct() >= 19
        and count_correct(dictionary=1) >= 19
        and count_correct(dictionary=-1000) < 10
    )
    points = [point for point in expand_sweep(build_rescoring_sweep(False)) if point.get("beam")]
    assert {tuple(n for n in RESCORERS if n in point) for point in points} == {(), *zip(RESCORERS)}
    with pytest.raises(SimulflowError, match="no re-scorers"):
        simulflow.load(trained_models["reta"], beam=2, dictionary=1)
