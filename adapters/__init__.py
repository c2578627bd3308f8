"""Stores for keys, runs, attempts, approvals and steps. They use only the public interface."""
