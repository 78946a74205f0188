"""Marks that run a test under a kind of sandbox, and a user who answers requests."""

import anyio
import pytest

from tests.support.home import ask


def under(*kinds):
    return pytest.mark.parametrize("kind", kinds, indirect=True)


both = under("bubblewrap", "landlock")


async def answering(session, work, answers):
    """Run `work`, and give each request the next answer. The requests come back; one too many fails the test."""
    asked, answers = [], list(answers)

    async def answer():
        while True:
            await anyio.sleep(0.005)
            for approval in session.approvals.pending[:1]:
                asked.append(approval)
                how = answers.pop(0) if answers else "deny"
                if how == "deny":
                    session.approvals.deny(approval.id)
                else:
                    await session.allow(approval.id, how)

    expected = len(answers)
    async with anyio.create_task_group() as group:
        group.start_soon(answer)
        await work()
        group.cancel_scope.cancel()
    assert len(asked) == expected, [(approval.title, approval.detail) for approval in asked]
    return asked


async def attended(home, *steps, answers, mode="edit", **options):
    """The root makes each call in a step of its own. Gives what was asked, and the calls' results."""
    home.model.plan("root", *([step] if isinstance(step, tuple) else step for step in steps))
    async with home.session(mode, interactive=True, **options) as session:
        asked = await answering(session, lambda: ask(session), answers)
    return asked, home.model.last().results
