"""Readers that stall, leave or cannot be written to."""

import json
import os
import signal
import subprocess
import tracemalloc

import anyio
import pytest

from codewhale.cli.output import MAX_MEMORY_BYTES, LineWriter
from tests.support.calls import sh
from tests.support.home import PATIENCE, until
from tests.support.server import HANG, Say

# Together these are more than a pipe and the writer's memory hold.
LONG_TURNS = [Say(f"{number} " + "x" * 400_000, [sh("true")]) for number in range(8)]


def start_long_run(home, model, last_step, **options):
    home.settings(window=100_000_000)
    model.plan("root", *LONG_TURNS, last_step)
    process = home.start("exec", "go", "--mode", "full", "--json", **options)
    until(lambda: len(model.asked) > len(LONG_TURNS))
    return process


def wait_until_session_is_free(home):
    until(lambda: not json.loads(home.cli("sessions", "--json").stdout)[0]["open"])


def redirect(home, redirection):
    home.program = ["bash", "-c", f'set -o pipefail; "$@" {redirection}', "bash", *home.program]


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_that_stalls_holds_up_no_agent_and_then_gets_every_event(home, model, blocking):
    our_end, their_end = os.pipe()
    os.set_blocking(their_end, blocking)
    process = start_long_run(home, model, "the end", stdout=their_end)
    os.close(their_end)
    wait_until_session_is_free(home)
    with open(our_end) as reader:
        events = [json.loads(line) for line in reader]
    texts = [event["text"] for event in events if event["type"] == "model_turn"]
    assert texts == [*(turn.text for turn in LONG_TURNS), "the end"]
    assert (events[-1]["type"], process.wait(PATIENCE)) == ("result", 0)


@pytest.mark.parametrize("work_is_over", [False, True])
def test_sigterm_ends_a_run_whose_reader_stalls(home, model, work_is_over):
    process = start_long_run(home, model, "the end" if work_is_over else HANG, stderr=subprocess.STDOUT)
    if work_is_over:
        wait_until_session_is_free(home)
    process.terminate()
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_a_reader_that_keeps_up_gets_the_result_after_a_signal(home, model):
    process = start_long_run(home, model, HANG)
    process.terminate()
    assert json.loads(process.communicate(timeout=PATIENCE)[0].splitlines()[-1])["status"] == "interrupted"


@pytest.mark.parametrize("redirection", ["--json | true", ">&-", "<&- >&- 2>&-"])
def test_the_work_goes_on_with_nobody_to_read_it(home, model, redirection):
    model.plan("root", [sh("touch done")])
    redirect(home, redirection)
    assert "Error" not in home.cli("exec", "go", "--mode", "full").stderr
    assert home.has("done")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full here")
@pytest.mark.parametrize("arguments", [["exec", "go"], ["sessions"], ["--help"]])
def test_output_that_cannot_be_written_is_one_message_and_exit_1(home, arguments):
    redirect(home, ">/dev/full")
    assert home.cli(*arguments, code=1).stderr.count("No space left") == 1


async def test_lines_that_wait_for_a_reader_take_bounded_memory():
    lines = 30 * MAX_MEMORY_BYTES // 10_000
    our_end, their_end = os.pipe()
    with open(our_end) as reader, open(their_end, "w") as stream:
        writer = LineWriter(stream)
        tracemalloc.start()
        for number in range(lines):
            writer.write_line(f"{number:<10000}")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        numbers = await anyio.to_thread.run_sync(lambda: [int(reader.readline()) for _ in range(lines)])
        await writer.drain()
    assert numbers == list(range(lines)) and peak < 4 * MAX_MEMORY_BYTES
