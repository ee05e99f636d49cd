"""An answer with a newer command passes where the server has it, and is told the version if not."""

import pytest

RENEW_AND_SET = """
if redis.call('EXPIRE', KEYS[1], ARGV[3]) == 0 then return 0 end
return redis.call('HSETEX', KEYS[1], 'FIELDS', 1, ARGV[1], ARGV[2])
"""


def renew(r, key, token, lease_ms):
    return bool(r.set(key, token, ifeq=token, px=lease_ms))


ANSWERS = {
    "HSETEX": ("session.update", lambda r, *args: r.eval(RENEW_AND_SET, 1, *args) == 1),
    "DELEX": ("lock.release", lambda r, key, token: r.delex(key, ifeq=token) == 1),
    "DELIFEQ": ("lock.release", lambda r, *args: r.execute_command("DELIFEQ", *args) == 1),
    "SET IFEQ": ("lock.renew", renew),
}


@pytest.mark.filterwarnings("ignore:Call to")  # redis-py calls these experimental
@pytest.mark.parametrize("feature", ANSWERS)
def test_an_answer_with_a_newer_command(lab, feature):
    id, answer = ANSWERS[feature]
    verdict = lab.exercise(id).judge(answer)
    if why := lab._scratch._binary.version.lacks(feature):
        assert verdict.status == "inconclusive" and why in verdict.message
    else:
        assert verdict, verdict.message
