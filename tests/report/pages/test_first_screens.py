"""The pages of `orch verify` and `orch nightly` put the answer on the first screen, as a sweep's page does."""

from dataclasses import replace

import pytest

from orchestrator.records.findings import NextStep
from orchestrator.records.nights import NightHistory
from orchestrator.records.notes import Note
from orchestrator.records.verification import Equivalence, Verification
from orchestrator.records.views import Origin
from orchestrator.report.pages.nightly import render_dashboard
from orchestrator.report.pages.verification import render_verification_page
from orchestrator.report.text.notes import worded
from tests.analysis.nightly.made_up import HIGH, STEADY, configuration, night
from tests.browser import SCREENS, assert_first_screen, chromium, opened  # noqa: F401
from tests.report.exports.test_nightly_summaries import CAUSE
from tests.report.test_explanations import FOUND
from tests.report.views import HOSTILE

ORIGIN = Origin(command="python train.py", project="study", started=86_400, machines=("box",))
AGAIN = NextStep(reason=Note("verify-once-mended"), command="orch verify m.yaml")
DIFFERENT = Equivalence(verdict="different", summary="old and new part.", labels=("old", "new"), explanation=FOUND)


@pytest.fixture
def show(chromium, tmp_path):  # noqa: F811
    def show(text, screen=SCREENS[1]):
        (tmp_path / "page.html").write_text(text, encoding="utf-8")
        return opened(chromium, tmp_path / "page.html", viewport=screen)

    return show


def verification(*pairs, logs=None):
    result = worded(Verification(**vars(pairs[0]), pairs=pairs, sweep="m-1a2b", next_steps=(AGAIN,)))
    return render_verification_page(result, "m", ORIGIN, logs or {})


def nights(tmp_path, cause, others=()):
    facts = {"facts": {"command": "python train.py", "node": "box"}}
    fields = {"source": "study/m.yaml", "arguments": ("m.yaml", "--set", "steps=9"), "causes": (worded(cause),)}
    last = night(2, [configuration(loss=HIGH, fields=facts)], [configuration(loss=STEADY)], "m", **fields)
    return render_dashboard([*others, NightHistory("m", (last,), "20260101-020000")], tmp_path)


@pytest.mark.parametrize("screen", SCREENS, ids=["desk", "phone"])
def test_a_verification_leads_with_its_line(show, screen):
    with show(verification(DIFFERENT), screen) as page:
        assert_first_screen(page, "header .badge", "h1", "#origin", ".explanation table", "#next .command")
        assert page.inner_text("#origin") == "python train.py in study, 1970-01-02 00:00 UTC, on box"
        assert page.locator(".explanation td").all_inner_texts() == ["uint8", "bool"]


def test_each_pair_has_its_answer_and_a_crash_its_log(show):
    crashed = Equivalence(verdict="different", summary=HOSTILE, labels=("old", HOSTILE), logs=("cells/1/log.txt",))
    same = Equivalence(verdict="same", summary="They agree.", labels=("old", "twin"))
    with show(verification(crashed, same, DIFFERENT, logs={"cells/1/log.txt": f"KeyError: {HOSTILE}"})) as page:
        assert page.locator("#pairs .badge").all_inner_texts() == ["different", "same", "different"]
        assert page.inner_text(".log").startswith("KeyError: ") and page.locator(".log").count() == 1
        assert FOUND.code in page.inner_text("#pairs")
        assert page.locator("img, [onerror]").count() == 0


@pytest.mark.parametrize("screen", SCREENS, ids=["desk", "phone"])
def test_the_worst_night_leads_with_its_line(show, tmp_path, screen):
    culprit = replace(CAUSE.culprits[0], explanation=FOUND, reproduce="reproduce/imageio.yaml")
    calm = NightHistory("calm", (night(1, [configuration(loss=STEADY)], matrix="calm", source="calm.yaml"),), None)
    with show(nights(tmp_path, replace(CAUSE, culprits=(culprit,), night="20260102-020000"), [calm]), screen) as page:
        assert_first_screen(page, "header .badge", "h1", "#origin", ".explanation table", ".next .command")
        assert page.inner_text("h1") == "m: imageio 2.27.0 to 2.28.0, first in the data at step 0"
        assert page.inner_text("#origin") == "python train.py in study/m.yaml, 2026-01-02 02:00 UTC, on box"
        assert page.locator(".command code").all_inner_texts() == [
            *("orch run reproduce/imageio.yaml", "orch nightly m.yaml --set steps=9", "orch accept m"),
            "orch nightly calm.yaml",
        ]


def test_a_night_that_ran_out_of_time_offers_a_longer_search(tmp_path):
    stopped = replace(CAUSE, verdict="inconclusive", culprits=(), summary=Note("out-of-time"))
    assert "orch nightly m.yaml --set steps=9 --budget 28800" in nights(tmp_path, stopped)
