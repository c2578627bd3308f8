"""A world offers actions, applies one, and judges the history. Drivers only choose actions."""
