"""Scripted updates of a speech recogniser."""

from simulflow.traces.updates import Passage, Update


def generate_updates(steps):
    """Each step holds the committed words, the tentative words, and whether there is a pause."""
    for seconds, (committed_words, tentative_words, pause) in enumerate(steps, 1):
        last = seconds == len(steps)
        committed = [Passage(f" {word}", seconds - 1, seconds) for word in committed_words]
        tentative = "" if pause or last else "".join(f" {word}" for word in tentative_words)
        yield Update(seconds, 0.25, committed, tentative, pause, last)
