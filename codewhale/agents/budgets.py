"""Budgets, checked before each request. Running out parks an agent; it does not fail."""

import time

from codewhale.agents.team import Team
from codewhale.core.records import AgentRecord
from codewhale.core.run import Suspended
from codewhale.runner.hooks import InnerHook
from codewhale.runner.leg import Leg


class Budgets(InnerHook):
    def __init__(self, team: Team, record: AgentRecord) -> None:
        self._team, self._record, self._began = team, record, time.monotonic()

    async def between_steps(self, leg: Leg) -> None:
        if leg.run.answered:
            return
        settings, usage, record = self._team.config.settings, self._team.usage, self._record
        spent: list[tuple[str, float | None, float]] = [
            ("budget.max_tokens", settings.budget.max_tokens, usage.tokens),
            ("budget.max_cost", settings.budget.max_cost, usage.cost or 0),
        ]
        if not record.is_root:
            spent.append(("agents.max_steps", settings.agents.max_steps, record.steps - record.first_step))
            spent.append(("agents.max_seconds", settings.agents.max_seconds, time.monotonic() - self._began))
        for name, limit, used in spent:
            if limit is not None and used >= limit:
                raise Suspended(f"the budget is spent ({name} = {limit:.10g})", leg.run)
        if settings.budget.max_cost and usage.unpriced_requests:
            self._team.tell_once("Some requests have no known price, so budget.max_cost does not count them.")
