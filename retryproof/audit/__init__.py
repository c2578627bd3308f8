"""The gates over recorded traces: read spans, gather them into runs, and judge each run."""
