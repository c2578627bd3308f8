"""Put an agent of your own under test. Each framework's binding is a module of this package."""

from retryproof.agents.interface import Agent, AgentEnv, Turn
from retryproof.agents.provider import Provider, ProviderError

__all__ = ["Agent", "AgentEnv", "Provider", "ProviderError", "Turn"]
