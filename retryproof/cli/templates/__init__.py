"""Adapters for `retryproof init` and `retryproof demo`."""
