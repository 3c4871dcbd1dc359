"""The key under which the machine code of this package's dynamics is kept."""

from pathlib import Path

from gq_agent.support.fingerprint import source_digest

CACHE_KEY = source_digest([Path(__file__).parent])
