"""One module for each peer. `bench/run` starts each in the Python that suits its peer."""
