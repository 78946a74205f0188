"""Where a hunk lands, when it is written as models write them."""

import pytest

from tests.support.patches import patch

CLASSES = "class A:\n  a\n  b\nclass B:\n  a\n  b\n"


@pytest.mark.parametrize(
    ("before", "lines", "after"),
    [
        (
            CLASSES,
            ["@@ class B:", "-  a", "+  1", "@@ class B:", "-  b", "+  2"],
            "class A:\n  a\n  b\nclass B:\n  1\n  2\n",
        ),
        # Out of order, the second hunk would land in the wrong class.
        (CLASSES, ["@@ class B:", "-  a", "+  1", "@@ class A:", "-  b", "+  2"], CLASSES),
        ("1\n2\n3\n", ["@@ -0,0 +1 @@", "+0", "@@ -2,0 +4 @@", "+2.5"], "0\n1\n2\n2.5\n3\n"),
        ("\u201ca\u201d \u2013 b\nc\n", [' "a" - b', "-c", "+d"], "\u201ca\u201d \u2013 b\nd\n"),
    ],
)
async def test_a_hunk_lands_where_it_was_meant_or_nowhere(home, before, lines, after):
    home.put("a.txt", before)
    await home.results(patch("*** Update File: a.txt", *lines))
    assert home.text("a.txt") == after
