"""The compiled side of a run: it acts, hands transitions to the engine, and keeps the books. Start at `moves.py`."""
