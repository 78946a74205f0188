from tests.support.calls import edit, sh, write
from tests.support.screen import NARROW, on_screen

LONG = "".join(f"line {number}\n" for number in range(1, 501))


async def test_a_diff_has_totals_jumps_a_name_in_view_and_a_search(home, model):
    home.put("long.txt", LONG)
    home.put("tricky.sql", "-- one\nkept\n")
    await home.results(
        edit("long.txt", "line 7\n", "seven\n"),
        edit("long.txt", "line 400\n", "four hundred\n"),
        write("new.txt", LONG),
        edit("tricky.sql", "-- one", "++ one"),
    )
    async with on_screen(home, size=NARROW, resume=True) as user:
        await user.submit("/diff")
        await user.sees("3 files, +503 −3", "File 1 of 3: long.txt", "+500 −0", "   7 +seven")
        await user.press("n")
        await user.sees(" 400 +four hundred", but_not=["+seven"])
        await user.press("right", *["pagedown"] * 16)
        await user.sees("File 2 of 3: new.txt", " 230 +line 230")
        await user.press("right")
        await user.sees("File 3 of 3: tricky.sql", "   1 --- one", "   1 +++ one")
        await user.press("slash", *"LINE 40")
        await user.sees("1 of 15")
        await user.press("up")
        await user.sees("15 of 15", " 409 +line 409", "File 2 of 3")
        await user.press("escape")
        await user.sees("File 2 of 3", but_not=["15 of 15"])


async def test_enter_in_a_previews_search_confirms_nothing(home, model):
    await home.results(write("a.txt", "word word\n"))
    async with on_screen(home, resume=True) as user:
        await user.submit("/undo")
        await user.sees("1 file, +0 −1")
        await user.press("slash", *"word", "enter")
        await user.sees("2 of 2")
        assert home.has("a.txt")
        await user.press("escape", "enter")
        await user.sees("Undid")


async def test_a_failing_command_shows_its_last_lines_and_a_search_marks_and_counts(home, model):
    await home.results(sh("seq 100 140; echo the-$((6*7))th reason; exit 3"), sh("echo a-$((6*7))th"))
    async with on_screen(home, resume=True) as user:
        await user.sees("✗ exit code 3", "│ the-42th reason", "│ 139", but_not=["│ 120", "│ a-42th"])
        await user.press("ctrl+f", *"42TH")
        await user.sees("2 of 2", "│ a-42th")
        segments = [part for line in user.app.screen._compositor.render_strips() for part in line]
        colours = [part.style.bgcolor for part in segments if part.text == "42th"]
        assert len(colours) == len(set(colours)) == 2
        await user.press("enter")
        await user.sees("1 of 2", but_not=["│ a-42th"])


async def test_a_name_in_wide_characters_leaves_room_for_its_totals(home, model):
    await home.results(write("日本語" * 14 + "の終わり.txt", "a\nb\nc\n"), write("other.txt", "a\n"))
    async with on_screen(home, size=NARROW, resume=True) as user:
        await user.submit("/diff")
        await user.sees("File 1 of 2", "の終わり.txt", "+3 −0")
