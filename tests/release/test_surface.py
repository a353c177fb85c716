"""The names, signatures and flags that programs may rely on."""

from pathlib import Path

import pytest

import reference_pages
import surface

pytestmark = pytest.mark.once
PINNED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


def test_nothing_that_was_released_has_changed():
    gone = sorted(set(PINNED) - set(surface.lines()))
    assert not gone, "Programs rely on these. Edit a line of surface.txt only to add an option."


def test_nothing_is_public_by_accident():
    new = sorted(set(surface.lines()) - set(PINNED))
    assert not new, "Make these private, or add them to surface.txt and keep them for good."


@pytest.mark.parametrize("name", reference_pages.PAGES)
def test_the_reference_is_current(name):
    written = (reference_pages.FOLDER / name).read_text(encoding="utf-8")
    assert written == reference_pages.PAGES[name](), "Run: make docs"
