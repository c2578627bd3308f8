"""Imported by each binding before its framework, which may read these settings only once."""

import os

from retryproof.agents.interface import OFFLINE

os.environ.update(OFFLINE)
