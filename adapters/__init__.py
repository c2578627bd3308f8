"""Stores for keys, runs, attempts and approvals. They use only the public interface."""
