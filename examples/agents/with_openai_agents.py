"""Refund agents on the OpenAI Agents SDK."""

import uuid

from retryproof import Agent
from retryproof.agents.openai_agents import scripted_model, turn

# isort: split
import agents
from agents.tool_context import ToolContext
from desk import SavedStateDesk


class Natural(Agent):
    """It saves the paused state, and resumes it when a decision comes."""

    backend = "memory"

    def __init__(self, env):
        @agents.function_tool(needs_approval=True)
        def refund(order: str, amount: int) -> str:
            env.provider.refund({"order": order, "amount": amount}, key=uuid.uuid4().hex)
            return "refunded"

        self.agent = agents.Agent("refunds", model=scripted_model(), tools=[refund])
        self.saved = env.shared

    async def start(self, run_id, request):
        return await self.run(run_id, request["text"])

    async def decide(self, run_id, approval_id, approved):
        state = await agents.RunState.from_string(self.agent, self.saved[run_id][0])
        for call in state.get_interruptions():
            if call.call_id == approval_id:
                (state.approve if approved else state.reject)(call)
        return await self.run(run_id, state)

    async def recover(self, run_id):
        return self.saved[run_id][1]

    async def run(self, run_id, given):
        result = await agents.Runner.run(self.agent, given)
        self.saved[run_id] = result.to_state().to_string(), turn(result)
        return turn(result)


@agents.function_tool(needs_approval=True)
def refund(context: ToolContext, order: str, amount: int) -> str:
    return context.context["pay"](context.tool_call_id, order, amount)


class Fixed(SavedStateDesk):
    agent = agents.Agent("refunds", model=scripted_model(), tools=[refund])

    def context(self, run_id):
        return {"pay": lambda *call: self.pay(run_id, *call)}

    async def begin(self, run_id, text):
        return self.paused(await agents.Runner.run(self.agent, text, context=self.context(run_id)))

    async def resume(self, run_id, saved, approvals):
        context = self.context(run_id)
        state = await agents.RunState.from_string(self.agent, saved, context_override=context)
        for call in state.get_interruptions():
            (state.approve if approvals[call.call_id].approved else state.reject)(call)
        return self.paused(await agents.Runner.run(self.agent, state))

    def paused(self, result):
        result.context_wrapper.context = {}
        return result.to_state().to_string(), turn(result)


class UuidKey(Fixed):
    """A key that is made in the tool is new each time the tool runs."""

    def key(self, run_id, order, call_id):
        return uuid.uuid4().hex


class CallIdKey(Fixed):
    """A call's id survives a restart, but the model reissues a timed-out call under a new one."""

    def key(self, run_id, order, call_id):
        return call_id


class LateApproval(Fixed):
    """An approval resumes the state that asked for it, even though a rejection came first."""

    async def decide(self, run_id, approval_id, approved):
        statement = "UPDATE approvals SET approved = 1 WHERE run = ? AND id = ? AND NOT approved"
        if approved and self.sql(statement + " RETURNING id", run_id, approval_id):
            self.sql("DELETE FROM states WHERE run = ? AND version > 0", run_id)
        return await super().decide(run_id, approval_id, approved)
