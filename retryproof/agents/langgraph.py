"""For LangGraph."""

import retryproof.agents.offline  # noqa: F401

# isort: split
import time
from collections.abc import Callable
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from retryproof.agents import Turn
from retryproof.agents.script import Script


class _ScriptedModel(BaseChatModel):
    script: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *arguments: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        request = next(str(it.content) for it in messages if it.type == "human")
        calls = (call for it in messages if isinstance(it, AIMessage) for call in it.tool_calls)
        given = {call["id"]: call["args"] for call in calls}
        answers = (it for it in messages if isinstance(it, ToolMessage))
        results = [
            (given[it.tool_call_id], it.content) for it in answers if it.tool_call_id in given
        ]
        move = self.script.next(request, results)
        if move.delay:
            time.sleep(move.delay)
        issued = [{"id": it.id, "name": it.name, "args": it.arguments} for it in move.calls]
        message = AIMessage(move.text, tool_calls=issued)
        return ChatResult(generations=[ChatGeneration(message=message)])


def scripted_model(
    tool: str = "refund", arguments: Callable[..., dict[str, Any]] = dict
) -> BaseChatModel:
    """It calls `tool` with `arguments(order=..., amount=...)`."""
    return _ScriptedModel(script=Script(tool, arguments))


def turn(result: dict[str, Any]) -> Turn:
    """From what `invoke` returns. Each approval is an interrupt, whose value is the arguments."""
    if interrupts := result.get("__interrupt__"):
        return Turn({it.id: it.value for it in interrupts})
    return Turn(output=result["messages"][-1].content if result.get("messages") else result)
