import ast
from string import Formatter

from slotwise.model.reasons import Why, codes, in_words
from tests.support import ROOT

MOVES = {"start", "release", "replace", "withdraw", "drain"}


def test_a_move_is_worded_as_done_or_as_planned():
    reasons = Why.RELEASE_IDLE(n=1, seconds=90), Why.DRAIN(n=1200, because=Why.OVER_MAXIMUM(n=2))
    done = (
        "releasing 1 worker idle for 1m30s or more; "
        "draining 1,200 busy workers, because the pool may have only 2 now"
    )
    assert in_words(reasons) == done
    assert in_words(reasons, planned=True) == done.replace("releasing", "would release").replace(
        "draining", "would drain"
    )
    assert codes(reasons) == ("release_idle", "drain", "over_maximum")


def test_a_users_text_stays_text():
    assert str(Why.STALE(problem="starting {n} {start}")) == "starting {n} {start}"


def test_every_reason_is_used_and_is_given_the_values_that_its_wording_names():
    used = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(ast.Name("Why"), name):
                    used.add(name)
                case ast.Call(ast.Attribute(ast.Name("Why"), name), _, keywords):
                    named = {field for _, field, _, _ in Formatter().parse(Why[name].value) if field}
                    assert {keyword.arg for keyword in keywords} == named - MOVES, (path, name)
    assert used == set(Why.__members__)
