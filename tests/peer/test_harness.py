"""The harness must be able to fail."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("code", "peer"),
    [
        ("a * 1.00001", lambda a: a),
        ("a:astype('float64')", lambda a: a),
        ("a['None']", lambda a: a),
        ("a * ts.nan", lambda a: a),
        ("a, a", lambda a: a),
        ("error('no')", lambda a: a),
        ("a", lambda a: a[9]),
        ("nil + a.size", lambda a: a[9]),
        ("a:sum() + 1", lambda a: a.sum()),
    ],
)
def test_a_wrong_result_is_caught(cases, code, peer):
    cases.check("a", lambda a: a, np.float32([1, 2]))
    cases.check(code, peer, np.float32([1, 2]))
    with pytest.raises(AssertionError, match="1 of 2 cases differ"):
        cases.run()
