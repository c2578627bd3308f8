"""The state graph, the history and the checkers. Everything here is pure."""
