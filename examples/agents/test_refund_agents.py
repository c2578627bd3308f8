"""The fixed agents are certified. Each other agent fails, and its shrunk timeline is printed."""

import subprocess
import sys
from pathlib import Path

import pytest
import with_langgraph
import with_openai_agents
import with_pydantic_ai

from retryproof import certification, certify

test_fixed_openai_agents = certification(with_openai_agents.Fixed)
test_fixed_pydantic_ai = certification(with_pydantic_ai.Fixed)
test_fixed_langgraph = certification(with_langgraph.Fixed)

ANY_GATE = {"idempotency", "approval", "retry_classification", "terminal_state_matches_resource"}
BROKEN = {
    with_openai_agents.Natural: ANY_GATE,
    with_openai_agents.UuidKey: {"idempotency"},
    with_openai_agents.CallIdKey: {"idempotency"},
    with_openai_agents.LateApproval: {"approval"},
    with_pydantic_ai.Natural: ANY_GATE,
    with_pydantic_ai.ResumedTwice: {"idempotency"},
    with_pydantic_ai.EditedAfterApproval: {"approval", "idempotency"},
    with_langgraph.Natural: ANY_GATE,
    with_langgraph.EffectBeforePause: {"approval"},
    with_langgraph.RepeatedDecision: {"approval"},
    with_langgraph.TwoInterruptsInOneNode: {"approval"},
}


def name(agent):
    return f"{agent.__module__}.{agent.__name__}"


@pytest.mark.parametrize("agent", BROKEN, ids=name)
def test_fails(agent, capsys):
    [failure] = certify(agent, seed=1, regressions=None).to_json()["failures"]
    with capsys.disabled():
        print(f"\n\n{name(agent)}", *failure["timeline"], sep="\n")
    assert failure["gate"] in BROKEN[agent]


def test_langgraph_answers_a_second_interrupt_without_retryproof():
    script = Path(__file__).with_name("langgraph_second_interrupt.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert "{'answers': ['yes', 'yes']}" in done.stdout
