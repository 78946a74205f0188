"""Lets Harbor install codewhale in a task's container and run it there. `evals/run` starts Harbor with it."""

import asyncio
import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from codewhale.core.messages import Usage
from codewhale.providers.presets import PRESETS

INSTALL_FOLDER = "/installed-agent"  # Harbor creates it before it calls `install`.
# With -I, a PYTHONPATH that the task sets reaches the model's commands but cannot replace our own imports.
CODEWHALE = f"{INSTALL_FOLDER}/venv/bin/python -I {INSTALL_FOLDER}/venv/bin/codewhale"
SECONDS_TO_STOP = 10


class Codewhale(BaseInstalledAgent):
    capabilities = AgentCapabilities(reasoning_effort=True)
    options_model = InstalledAgentOptions

    @staticmethod
    def name() -> str:
        return "codewhale"

    def get_version_command(self) -> str:
        return f"{CODEWHALE} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    @classmethod
    def check_model_credentials(
        cls, connection: object, *, kwargs: dict[str, Any], env: Mapping[str, str], **_: object
    ) -> None:
        """Harbor calls this before it builds any image, and prints the error."""
        provider_variables(kwargs["model_name"], env)

    async def install(self, environment: BaseEnvironment) -> None:
        uploads = Path(os.environ["CODEWHALE_EVAL_UPLOADS"])
        [wheel] = uploads.glob("*.whl")
        processor = (await self.exec_as_root(environment, "uname -m")).stdout.split()[-1]
        await environment.upload_file(uploads / processor / "bin/uv", f"{INSTALL_FOLDER}/uv")
        await environment.upload_file(wheel, f"{INSTALL_FOLDER}/{wheel.name}")
        await self.exec_as_root(
            environment,
            "chmod +x uv && ./uv venv --python '>=3.11' venv"
            f" && ./uv pip install --python venv {shlex.quote(wheel.name)}",
            cwd=INSTALL_FOLDER,
            # If uv has to download a Python, a task's user who is not root must be able to read it.
            env={"UV_PYTHON_INSTALL_DIR": f"{INSTALL_FOLDER}/python", "UV_NO_CACHE": "1"},
        )

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # As a file on stdin, the instruction is never read as shell syntax or an option, and may be long.
        await self._upload_config_text(
            environment,
            content=instruction,
            remote_path=f"{INSTALL_FOLDER}/instruction.md",
            filename="instruction.md",
        )
        variables = provider_variables(self.model_name, {**os.environ, **self.extra_env})
        try:
            await self.exec_as_agent(environment, self._exec_command(), env=variables)
        except asyncio.CancelledError:
            await self._stop(environment)
            raise

    def _exec_command(self) -> str:
        arguments = ["exec", "--json", "--mode", "full", "--model", self.model_name]
        if effort := self.options.reasoning_effort:
            arguments += ["--effort", effort]
        logs = self.environment_logs_dir
        # The inner shell notes its process id and then becomes codewhale, so that `_stop` can signal it.
        start = f"echo $$ > {logs}/pid && exec {CODEWHALE} {shlex.join(arguments)}"
        # Harbor names a failure by what the command printed, so it is shown the reason and not the whole run.
        return (
            f"sh -c {shlex.quote(start)} < {INSTALL_FOLDER}/instruction.md"
            f" > {logs}/events.jsonl 2> {logs}/stderr.txt; code=$?; rm -f {logs}/pid;"
            f""" tail -n 5 {logs}/stderr.txt; grep '^{{"type": "result"' {logs}/events.jsonl; exit $code"""
        )

    async def _stop(self, environment: BaseEnvironment) -> None:
        """At the time limit Harbor only stops waiting. Left alone, codewhale would work on while it is graded."""
        pid_file = f"{self.environment_logs_dir}/pid"
        try:
            await environment.exec(
                f"pid=$(cat {pid_file}) && kill -TERM $pid || exit 0;"
                f" for _ in $(seq {SECONDS_TO_STOP}); do sleep 1; kill -0 $pid || exit 0; done; kill -KILL $pid",
                timeout_sec=3 * SECONDS_TO_STOP,
            )
        except Exception as error:  # Raising it would hide from Harbor that the time ran out.
            self.logger.warning(f"Could not stop codewhale: {error}")

    def populate_context_post_run(self, context: AgentContext) -> None:
        events = read_events(self.logs_dir / "events.jsonl")
        if not events:
            return
        result = next((event for event in events if event["type"] == "result"), None)
        # A process that was killed prints no result, but it has printed the usage of each request.
        counted = [result] if result else [e for e in events if e["type"] in ("model_turn", "compaction")]
        usage = sum((Usage(**event["usage"]) for event in counted), Usage())
        context.n_input_tokens = usage.input_tokens
        context.n_cache_tokens = usage.cached_tokens
        context.n_output_tokens = usage.output_tokens
        # Harbor would show a partly known cost as if it were the whole.
        context.cost_usd = None if usage.unpriced_requests else usage.cost
        context.metadata = {"status": result["status"] if result else "killed", "usage": usage.model_dump()}


def provider_variables(model_name: str | None, variables: Mapping[str, str]) -> dict[str, str]:
    """The chosen provider's key and base URL. Other keys stay out, since the model can run anything."""
    provider, _, model = (model_name or "").partition("/")
    hosted = {name: preset for name, preset in PRESETS.items() if preset.key_envs}
    if provider not in hosted or not model:
        raise ValueError(f"Give --model PROVIDER/NAME, where PROVIDER is one of {', '.join(hosted)}.")
    preset = hosted[provider]
    if not any(variables.get(name) for name in preset.key_envs):
        raise ValueError(f"{provider} needs a key: set {preset.key_envs[0]} in the environment.")
    return {
        name: variables[name] for name in [*preset.key_envs, preset.url_env] if name and variables.get(name)
    }


def read_events(file: Path) -> list[dict[str, Any]]:
    events = []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with suppress(ValueError):  # A kill can cut the last line short.
            events.append(json.loads(line))
    return events
