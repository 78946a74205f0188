"""What `evals/check` runs: one small task through `evals/run`, once for each scripted model."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.server import HANG, ModelServer, Raw, failure, sse

EVALS = Path(__file__).parent
TASK = EVALS / "check_task"
MODEL = "anthropic/claude-sonnet-4-6"  # The name has a known price, and the provider takes a base URL.
KEY = "key-for-the-scripted-model"
# Each scripted reply reports these tokens. The cost is theirs at $3, $0.30 and $15 a million.
FRESH_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, COST = 1000, 200, 10, 0.00321


def reply(block: dict[str, Any], delta: dict[str, Any], stop_reason: str) -> Raw:
    usage = {"input_tokens": FRESH_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    return Raw(
        sse(
            {"type": "message_start", "message": {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": stop_reason},
                "usage": {"output_tokens": OUTPUT_TOKENS},
            },
            {"type": "message_stop"},
        )
    )


def say(text: str) -> Raw:
    return reply({"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn")


def shell(command: str) -> Raw:
    call = {"type": "tool_use", "id": "call_1", "name": "shell", "input": {}}
    arguments = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    return reply(call, arguments, "tool_use")


@dataclass
class Case:
    script: list[object]
    reward: int
    paid_replies: int
    status: str
    error: str | None = None
    options: tuple[str, ...] = ()


# codewhale hides keys from commands, so the solver looks at what codewhale itself was started with.
SOLVE = shell(
    "grep -qa ANTHROPIC_BASE_URL /proc/$PPID/environ && ! grep -qa OPENAI_ /proc/$PPID/environ"
    " && echo 42 > answer.txt"
)
CASES = {
    "solver": Case([SOLVE, say("Done.")], reward=1, paid_replies=2, status="completed"),
    "idle": Case([say("I will do nothing.")], reward=0, paid_replies=1, status="completed"),
    "refused": Case(
        [SOLVE, failure(400)],
        reward=1,
        paid_replies=1,
        status="interrupted",
        error="NonZeroAgentExitCodeError",
    ),
    "timeout": Case(
        [SOLVE, HANG],
        reward=1,
        paid_replies=1,
        status="interrupted",
        error="AgentTimeoutError",
        options=("--agent-timeout-multiplier", "0.3"),
    ),
    "killed": Case(
        [shell("sleep 1; kill -KILL $(cat /logs/agent/pid)")],
        reward=0,
        paid_replies=1,
        status="killed",
        error="NonZeroAgentExitCodeError",
    ),
}


def run_harbor(case: Case, server: ModelServer, jobs: Path) -> dict[str, Any]:
    """Returns Harbor's record of the trial."""
    # No real key or address of either provider may be used by accident.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "OPENAI_"))}
    variables |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url, "OPENAI_API_KEY": "stays-out"}
    variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Otherwise a library of Harbor's downloads prices.
    options = ["--model", MODEL, "--path", TASK, "--env", "evals.bubblewrap:Bubblewrap", "--jobs-dir", jobs]
    ran = subprocess.run(
        [EVALS / "run", *options, *case.options], env=variables, capture_output=True, text=True
    )
    records = list(jobs.glob("*/*/result.json"))
    if ran.returncode or not records:
        sys.exit(f"Harbor did not run the task:\n{ran.stdout}{ran.stderr}")
    return json.loads(records[0].read_text())


def find_problems(case: Case, jobs: Path) -> list[str]:
    server = ModelServer()
    server.plan("root", *case.script)
    try:
        trial = run_harbor(case, server, jobs)
    finally:
        server.stop()
    error, reported = trial["exception_info"] or {}, trial["agent_result"] or {}
    if not server.asked:
        return [f"the model was never asked: {error.get('exception_message')}"]
    first, paid = server.asked[0], case.paid_replies
    told = [block["text"] for block in first.messages[0]["content"]]
    logs = [file.read_bytes() for file in jobs.rglob("*") if file.is_file()]
    comparisons = [
        ("reward", (trial["verifier_result"] or {}).get("rewards"), {"reward": case.reward}),
        ("error", error.get("exception_type"), case.error),
        ("status", (reported.get("metadata") or {}).get("status"), case.status),
        ("input tokens", reported.get("n_input_tokens"), paid * (FRESH_TOKENS + CACHED_TOKENS)),
        ("cached tokens", reported.get("n_cache_tokens"), paid * CACHED_TOKENS),
        ("output tokens", reported.get("n_output_tokens"), paid * OUTPUT_TOKENS),
        ("cost", round(reported.get("cost_usd") or 0, 8), round(paid * COST, 8)),
        ("instruction", told, [(TASK / "instruction.md").read_text().strip()]),
        ("key", first.headers.get("x-api-key"), KEY),
        ("logs that hold the key", sum(KEY.encode() in log for log in logs), 0),
    ]
    return [f"{what}: {seen!r}, expected {wanted!r}" for what, seen, wanted in comparisons if seen != wanted]


def main(names: list[str]) -> int:
    if not set(names) <= set(CASES):
        sys.exit(f"The cases are {', '.join(CASES)}.")
    if not shutil.which("bwrap"):
        sys.exit("The check needs bubblewrap: install it, so that bwrap is on the PATH.")
    failed = False
    for name in names or CASES:
        jobs = Path(tempfile.mkdtemp(prefix="codewhale-jobs-"))
        if problems := find_problems(CASES[name], jobs):
            failed = True
            print(f"{name}: FAILED, see {jobs}", *problems, sep="\n  ", flush=True)
        else:
            print(f"{name}: ok, scored {CASES[name].reward}", flush=True)
            shutil.rmtree(jobs)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
