"""Checks whose workers are operating-system processes, and whose crashes are SIGKILLs."""
