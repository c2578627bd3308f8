"""Plans, the step log that records them, and the checkers that judge the log."""
