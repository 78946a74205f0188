"""A job may end while `job read` is looking up its ports."""

import re

from codewhale.tools.agent_command import AgentCommand
from tests.support.calls import gated, sh


async def test_a_job_that_was_reported_as_running_is_told_to_have_ended(home, model, monkeypatch):
    describe_state = AgentCommand.describe_state

    async def describe_slowly(job):
        state = await describe_state(job)
        home.put("go", "")
        await job.command.wait_for_group()
        return state

    def look(asked):
        return [("job", {"action": "read", "job_id": re.search(r"job (\w+)", asked.results[0])[1]})]

    monkeypatch.setattr(AgentCommand, "describe_state", describe_slowly)
    model.plan("root", [sh(gated()[1]["command"], background=True)], look)
    await home.work()
    assert "[running]" in model.last().results[1] and model.last().told.count("ended with exit code 0") == 1
