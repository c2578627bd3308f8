"""LangGraph alone: one answer is given, and two interrupts receive it. Exits 1 if that happens."""

import os
import sys

os.environ["LANGSMITH_TRACING"] = "false"

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt


def ask_twice(state):
    return {"answers": [interrupt("first refund?"), interrupt("second refund?")]}


graph = StateGraph(dict).add_node(ask_twice).add_edge(START, "ask_twice").compile(InMemorySaver())
thread = {"configurable": {"thread_id": "1"}}
graph.invoke({}, thread)
print("after one answer:", graph.invoke(Command(resume="yes"), thread))
recovered = graph.invoke(None, thread)
print("after recovery:  ", recovered)
sys.exit("answers" in recovered)
