import pytest

from simulflow import SimulflowError
from simulflow.streaming.policies import POLICIES
from simulflow.streaming.policy import expand_sweep


@pytest.mark.parametrize("name", POLICIES)
def test_default_sweep_has_valid_distinct_points(name):
    points = expand_sweep(POLICIES[name].sweep)
    assert len({repr(POLICIES[name].configure(**point)) for point in points}) == len(points) > 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mask": float("nan")}, "mask must be a number"),
        ({"confidence": float("inf")}, "confidence must be a number"),
        ({"confidence": "high"}, "confidence must be a number"),
        ({"mask": 1.5}, "mask must be a whole number"),
        ({"patience": 0}, "patience must be at least 1"),
        ({"threads": 2}, "fretna has no setting 'threads'"),
        ({"self": 2}, "fretna has no setting 'self'"),
    ],
)
def test_invalid_setting_is_reported(values, message):
    with pytest.raises(SimulflowError, match=message):
        POLICIES["fretna"].configure(**values)
