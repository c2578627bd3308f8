"""For Pydantic AI."""

import retryproof.agents.offline  # noqa: F401

# isort: split
import asyncio
from collections.abc import Callable
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, messages
from pydantic_ai.models.function import AgentInfo, FunctionModel

from retryproof.agents import Turn
from retryproof.agents.script import Script


def scripted_model(
    tool: str = "refund", arguments: Callable[..., dict[str, Any]] = dict
) -> FunctionModel:
    """It calls `tool` with `arguments(order=..., amount=...)`."""
    script = Script(tool, arguments)

    async def respond(
        history: list[messages.ModelMessage], info: AgentInfo
    ) -> messages.ModelResponse:
        parts = [part for message in history for part in message.parts]
        request = next(str(it.content) for it in parts if isinstance(it, messages.UserPromptPart))
        calls = {it.tool_call_id: it for it in parts if isinstance(it, messages.ToolCallPart)}
        results = [
            (calls[it.tool_call_id].args_as_dict(), _told(it))
            for it in parts
            if isinstance(it, messages.ToolReturnPart | messages.RetryPromptPart)
            and it.tool_call_id in calls
        ]
        move = script.next(request, results)
        await asyncio.sleep(move.delay)
        issued: list[Any] = [
            messages.ToolCallPart(it.name, it.arguments, it.id) for it in move.calls
        ]
        return messages.ModelResponse(issued or [messages.TextPart(move.text)])

    return FunctionModel(respond)


def turn(result: AgentRunResult[Any]) -> Turn:
    """Each approval's id is that of its call."""
    if isinstance(result.output, DeferredToolRequests):
        return Turn({it.tool_call_id: it.args_as_dict() for it in result.output.approvals})
    return Turn(output=result.output)


def _told(part: messages.ToolReturnPart | messages.RetryPromptPart) -> object:
    return part.model_response() if isinstance(part, messages.RetryPromptPart) else part.content
