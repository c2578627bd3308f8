"""Runs unmodified code one step at a time, on a real store and a virtual clock."""
