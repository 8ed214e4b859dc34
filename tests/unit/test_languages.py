import pytest

from simulflow.corpus.language_id import check_language_order
from simulflow.errors import SimulflowError
from simulflow.text.languages import select_language_labels


@pytest.mark.parametrize(
    ("code", "labels", "expected"),
    [
        ("en", "de en-US EN en_GB", "EN en-US en_GB"),
        ("pt-BR", "pt-PT pt-BR", "pt-BR pt-PT"),
        ("zh-Hant", "zh-CN zh-TW zh-HK zh", "zh-HK zh-TW"),
        ("zh-TW", "zh-Hans zh-CHT", "zh-CHT"),
        ("zh-TW", "zh-CN", ""),
        ("zh-TW", "zh", "zh"),
        ("zh", "zh-TW zh-CN cmn", "cmn zh-CN"),
        ("zh", "zh-TW yue", "zh-TW"),
        ("sr", "sr-Latn sr-Cyrl", "sr-Cyrl"),
        ("sr-Latn", "sr sr_RS@latin sr-Cyrl-RS hr", "sr_RS@latin"),
        ("no", "nn-NO nb-NO da", "nb-NO"),
        ("no", "nn nb no", "no nb"),
        ("nb", "nn no-NO", "no-NO"),
        ("nn", "nb no", ""),
        ("ku", "kmr ckb", "kmr"),
        ("ar", "arz", "arz"),
        ("ms", "id", ""),
        ("el", "id Greek source", "Greek"),
        ("de-AT", "GERMAN English", "GERMAN"),
    ],
)
def test_labels_match_by_language_and_never_mix_scripts(code, labels, expected):
    assert select_language_labels(labels.split(), code) == expected.split()


def test_swapped_languages_are_rejected():
    german = ["Wir gehen heute am Fluss spazieren.", "Das Schiff kommt leider zu spät."]
    english = ["We are walking along the river today.", "Sadly, the ferry is late again."]
    check_language_order([german, english], ["de", "en"], "dev")
    with pytest.raises(SimulflowError, match="dev: the languages seem to be swapped"):
        check_language_order([english, german], ["de", "en"], "dev")
