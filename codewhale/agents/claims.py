"""Write claims. A claim is held by a lineage, for as long as an agent that works under it is live."""

from pathlib import Path

from codewhale.agents.team import Team
from codewhale.core.errors import UsageError
from codewhale.core.records import AgentRecord


def others_claims(team: Team, lineage: str) -> dict[Path, str]:
    """What this lineage may not write to, with the holders. Its ancestors' claims are no bar."""
    own = team.tree.ancestry(lineage)
    foreign = (each for each in team.claimants.values() if each.brief.claim_holder not in own)
    return {Path(path): each.label for each in foreign for path in each.brief.claim}


def check_claim(team: Team, record: AgentRecord) -> None:
    """Refuse to make this record live if another holds a part of its claim."""
    if not record.brief.claim:
        return
    tree, wanted = team.tree, [f"{path.rstrip('/')}/" for path in record.brief.claim]
    own = {record.lineage, *tree.ancestry(tree.records.get(record.parent_id or "", tree.root).lineage)}
    for other in team.claimants.values():
        for held in (f"{path.rstrip('/')}/" for path in other.brief.claim):
            if any(held.startswith(path) or path.startswith(held) for path in wanted):
                holder = other.brief.claim_holder or other.lineage
                if holder not in own and record.brief.claim_holder not in tree.ancestry(holder):
                    raise UsageError(
                        f"{other.label} is live and has claimed {held.rstrip('/')}. Wait for it to end, "
                        "interrupt it, or use other write_roots or a worktree."
                    )
