"""The ids and records of agents that are about to exist."""

import hashlib
import os

from codewhale.core.records import AgentRecord, AgentSpec
from codewhale.core.tree import Tree


def new_id(tree: Tree, call_key: str | None = None) -> str:
    """From the call's key, so that a start which is run again gets the same one."""
    digits = call_key or os.urandom(8).hex()
    while True:
        digits = hashlib.sha256(digits.encode()).hexdigest()
        if (agent_id := f"agent_{digits[:8]}") not in tree.records:
            return agent_id


def successor_of(old: AgentRecord, agent_id: str, spec: AgentSpec) -> AgentRecord:
    return AgentRecord(
        id=agent_id,
        name=old.name,
        lineage=old.lineage,
        parent_id=old.parent_id,
        resumed_from=old.id,
        spec=spec,
        tail=old.tail,
        omitted_messages=old.omitted_messages,
        first_step=old.steps,
        steps=old.steps,
        context_tokens=old.context_tokens,
    )


def fork_of(old: AgentRecord, agent_id: str, spec: AgentSpec, name: str, step: int) -> AgentRecord:
    return AgentRecord(
        id=agent_id,
        name=name,
        lineage=agent_id,
        parent_id=old.parent_id or old.id,
        forked_from=old.id,
        spec=spec,
        tail=old.tail,
        first_step=step,
        steps=step,
    )
