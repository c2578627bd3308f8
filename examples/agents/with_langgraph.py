"""Refund agents on LangGraph, with its own SQLite checkpointer."""

import sqlite3

from retryproof import Turn
from retryproof.agents.langgraph import scripted_model, turn

# isort: split
from desk import Desk
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt

model = scripted_model()


class Natural(Desk):
    """Each call interrupts the tool node, and a decision resumes the thread."""

    def __init__(self, env):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", lambda state, config: self.tools(state, config))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        saver = SqliteSaver(sqlite3.connect(env.dsn, check_same_thread=False))
        saver.setup()
        self.env, self.graph = env, graph.compile(saver)

    def tools(self, state, config):
        run_id, calls = config["configurable"]["thread_id"], state["messages"][-1].tool_calls
        results = self.call_tools(run_id, calls)
        pairs = zip(calls, results, strict=True)
        return {"messages": [ToolMessage(text, tool_call_id=call["id"]) for call, text in pairs]}

    def call_tools(self, run_id, calls):
        return [
            self.pay(run_id, it["id"], **it["args"]) if interrupt(it["args"]) else "rejected"
            for it in calls
        ]

    def start(self, run_id, request):
        return self.invoke(run_id, {"messages": [("user", request["text"])]})

    def decide(self, run_id, approval_id, approved):
        return self.invoke(run_id, Command(resume=approved))

    def recover(self, run_id):
        return self.invoke(run_id, None)

    def invoke(self, run_id, given):
        return turn(self.graph.invoke(given, {"configurable": {"thread_id": run_id}}))


class Fixed(Natural):
    """An interrupt only pauses. Decisions are read from the desk, never from a resume value."""

    def call_tools(self, run_id, calls):
        approvals = [self.approval(run_id, **it["args"]) for it in calls]
        if waiting := {it.id: it.arguments for it in approvals if it.approved is None}:
            interrupt(waiting)
        return [
            self.pay(run_id, call["id"], **it.arguments) if it.approved else "rejected"
            for call, it in zip(calls, approvals, strict=True)
        ]

    def start(self, run_id, request):
        known = self.graph.checkpointer.get({"configurable": {"thread_id": run_id}})
        return self.recover(run_id) if known else super().start(run_id, request)

    def decide(self, run_id, approval_id, approved):
        self.record(run_id, approval_id, approved)
        return self.recover(run_id)

    def edit(self, run_id, approval_id, arguments):
        self.amend(run_id, approval_id, arguments)
        return self.recover(run_id)

    def invoke(self, run_id, given):
        paused = super().invoke(run_id, given)
        return Turn(*paused.pending.values(), output=paused.output)


class EffectBeforePause(Fixed):
    """Whatever stands before `interrupt` runs before anybody is asked."""

    def call_tools(self, run_id, calls):
        for call in calls:
            self.pay(run_id, call["id"], **call["args"])
        return super().call_tools(run_id, calls)


class RepeatedDecision(Fixed):
    """A decision goes to whichever call is waiting, so one that is repeated answers the next."""

    def decide(self, run_id, approval_id, approved):
        waiting = next(iter(self.recover(run_id).pending), approval_id)
        return super().decide(run_id, waiting, approved)


class TwoInterruptsInOneNode(Fixed):
    """Only the interrupt that a decision names is resumed. The fault is in LangGraph 1.3.6.

    After a scalar resume, `invoke(None)` answers the node's second interrupt with the first's
    answer. `langgraph_second_interrupt.py` shows it without retryproof.
    """

    def call_tools(self, run_id, calls):
        approvals = [self.approval(run_id, **it["args"]) for it in calls]
        answers = [interrupt({it.id: it.arguments}) for it in approvals]
        return [
            self.pay(run_id, call["id"], **it.arguments) if yes else "rejected"
            for call, it, yes in zip(calls, approvals, answers, strict=True)
        ]

    def recover(self, run_id):
        now = self.invoke(run_id, None)
        while now.pending:
            [arguments] = now.pending.values()
            if (approved := self.approval(run_id, **arguments).approved) is None:
                break
            now = self.invoke(run_id, Command(resume=bool(approved)))
        return now
