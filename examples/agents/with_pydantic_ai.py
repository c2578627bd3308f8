"""Refund agents on Pydantic AI."""

from retryproof import Agent
from retryproof.agents.pydantic_ai import scripted_model, turn

# isort: split
import pydantic_ai
from desk import SavedStateDesk
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolApproved
from pydantic_ai.messages import ModelMessagesTypeAdapter

agent = pydantic_ai.Agent(scripted_model(), output_type=[str, DeferredToolRequests])


@agent.tool(requires_approval=True)
def refund(context: RunContext, order: str, amount: int) -> str:
    return context.deps(context.tool_call_id, order, amount)


class Natural(Agent):
    """It saves the messages, and resumes from them once every call has been decided."""

    backend = "memory"

    def pay(self, call_id, order, amount):
        return str(self.env.provider.refund({"order": order, "amount": amount}))

    async def start(self, run_id, request):
        return await self.run(run_id, request["text"])

    async def decide(self, run_id, approval_id, approved):
        messages, paused, decisions = self.env.shared[run_id]
        decisions[approval_id] = approved
        if decisions.keys() != paused.pending.keys():
            return paused
        history = ModelMessagesTypeAdapter.validate_json(messages)
        results = DeferredToolResults(approvals=decisions)
        return await self.run(run_id, message_history=history, deferred_tool_results=results)

    async def recover(self, run_id):
        return self.env.shared[run_id][1]

    async def run(self, run_id, *text, **options):
        result = await agent.run(*text, deps=self.pay, **options)
        self.env.shared[run_id] = result.all_messages_json(), turn(result), {}
        return turn(result)


class Fixed(SavedStateDesk):
    async def begin(self, run_id, text):
        return await self.run(run_id, text)

    async def resume(self, run_id, saved, approvals):
        answers = {
            call_id: bool(it.approved) and ToolApproved(override_args=it.arguments)
            for call_id, it in approvals.items()
        }
        history = ModelMessagesTypeAdapter.validate_json(saved)
        results = DeferredToolResults(approvals=answers)
        return await self.run(run_id, message_history=history, deferred_tool_results=results)

    async def edit(self, run_id, approval_id, arguments):
        self.amend(run_id, approval_id, arguments)
        return await self.recover(run_id)

    async def run(self, run_id, *text, **options):
        result = await agent.run(*text, deps=lambda *call: self.pay(run_id, *call), **options)
        return result.all_messages_json().decode(), turn(result)


class ResumedTwice(Fixed):
    """It never retries, so it sends no key. But a saved state can be resumed more than once."""

    def key(self, run_id, order, call_id):
        return None

    def pay(self, *call):
        super().pay(*call)
        return "sent"


class EditedAfterApproval(Fixed):
    """An edit changes the arguments and leaves the approval standing."""

    def amend(self, run_id, approval_id, arguments):
        self.sql(
            "UPDATE approvals SET amount = ?, id = ? WHERE run = ? AND id = ?",
            *(arguments["amount"], self.approval_id(**arguments), run_id, approval_id),
        )
