"""Detection of hallucinated text, and of speech in another language than the given one."""

from statistics import fmean

from simulflow.base.progress import log
from simulflow.speech.hypothesis import TimedToken
from simulflow.speech.recognisers.whisper.requests import WhisperTask
from simulflow.speech.recognisers.whisper.search import WhisperSearch
from simulflow.text.languages import get_english_name

MAX_HALLUCINATION_WORDS = 6
MIN_NO_SPEECH_PROBABILITY = 0.25
# Limits on the mean over tokens. The second applies to audio that Whisper has skipped once.
MAX_HALLUCINATION_LOG_PROB, MAX_HALLUCINATION_LOG_PROB_AFTER_RESTART = -1.25, -1.0
MIN_OTHER_LANGUAGE_PROBABILITY, MAX_EXPECTED_LANGUAGE_PROBABILITY = 0.7, 0.02


def detect_hallucination(
    search: WhisperSearch, hypothesis: list[TimedToken], is_restart: bool
) -> WhisperTask[bool]:
    """Return whether `hypothesis`, the whole text of the search's window, is hallucinated.

    For noise that passes the voice detector, Whisper writes a short phrase such as "Thank you."
    Its tokens are improbable then, and the token for "no speech" is probable."""
    vocabulary = search.vocabulary
    spoken_tokens = [token for token in hypothesis if not vocabulary.is_punctuation(token.token_id)]
    threshold = (
        MAX_HALLUCINATION_LOG_PROB_AFTER_RESTART if is_restart else MAX_HALLUCINATION_LOG_PROB
    )
    if not spoken_tokens or fmean(token.log_prob for token in spoken_tokens) > threshold:
        return False
    word_starts = vocabulary.find_word_starts([token.token_id for token in spoken_tokens])
    if len(word_starts) > MAX_HALLUCINATION_WORDS:
        return False
    probabilities = yield from search.classify_audio()
    return probabilities.get(vocabulary.no_speech_id, 0) > MIN_NO_SPEECH_PROBABILITY


class LanguageChecker:
    """Warns once about each language of a talk other than the expected `language`."""

    def __init__(self, search: WhisperSearch, language: str) -> None:
        self.search, self.language = search, language
        self.reported_codes: set[str] = set()

    def check_window(self, start_seconds: float) -> WhisperTask[None]:
        """Classify the search's window, which begins at `start_seconds`."""
        if not (codes := self.search.vocabulary.language_codes):
            return
        probabilities = yield from self.search.classify_audio()
        token_id, probability = next(iter(probabilities.items()))
        if (
            (code := codes.get(token_id))
            and code not in self.reported_codes
            and probability > MIN_OTHER_LANGUAGE_PROBABILITY
            and probabilities.get(self.search.task_prompt[1], 0) < MAX_EXPECTED_LANGUAGE_PROBABILITY
        ):
            self.reported_codes.add(code)
            detected, expected = get_english_name(code), get_english_name(self.language)
            log.warning(
                f"the speech at {start_seconds:.0f} s sounds like {detected}, and not {expected}, "
                f"so its text may be wrong. Try --language {code}"
            )
