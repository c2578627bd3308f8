"""For the OpenAI Agents SDK."""

import retryproof.agents.offline  # noqa: F401

# isort: split
import asyncio
import json
from collections.abc import Callable
from typing import Any

from agents import Model, ModelResponse, RunResult, Usage, set_tracing_disabled
from openai.types import responses

from retryproof.agents import Turn
from retryproof.agents.script import Script


class _ScriptedModel(Model):
    def __init__(self, script: Script) -> None:
        self._script = script

    async def get_response(
        self, system_instructions: object, input: Any, *arguments: Any, **options: Any
    ) -> ModelResponse:
        items = [{"role": "user", "content": input}] if isinstance(input, str) else input
        request = next(str(it["content"]) for it in items if it.get("role") == "user")
        given = {it["call_id"]: json.loads(it["arguments"]) for it in items if "arguments" in it}
        results = [(given[it["call_id"]], it["output"]) for it in items if "output" in it]
        move = self._script.next(request, results)
        await asyncio.sleep(move.delay)
        output: list[Any] = [
            responses.ResponseFunctionToolCall(
                type="function_call",
                call_id=it.id,
                name=it.name,
                arguments=json.dumps(it.arguments),
            )
            for it in move.calls
        ]
        text = responses.ResponseOutputText(type="output_text", text=move.text, annotations=[])
        closing = responses.ResponseOutputMessage(
            id="closing", type="message", role="assistant", status="completed", content=[text]
        )
        return ModelResponse(output or [closing], Usage(), None)

    def stream_response(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("the scripted model does not stream; use Runner.run")


def scripted_model(tool: str = "refund", arguments: Callable[..., dict[str, Any]] = dict) -> Model:
    """It calls `tool` with `arguments(order=..., amount=...)`."""
    set_tracing_disabled(True)  # The SDK may have been imported, and read its settings, already.
    return _ScriptedModel(Script(tool, arguments))


def turn(result: RunResult) -> Turn:
    """Each approval's id is that of its call."""
    pending = {it.call_id: json.loads(it.arguments or "{}") for it in result.interruptions}
    return Turn(pending, result.final_output)
