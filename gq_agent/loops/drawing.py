"""Drawing a network's batch from the buffer: stretches of states, each going back in time.

A stretch over transitions 8, 7 and 6, where 7 began an episode, has the states s′₈ s₈ s₇ s′₆ s₆. Their `slots`
are none, 8, 7, none and 6: a next state takes a place of its own only where no later transition starts from it.
"""

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, Record, inline
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.question import Context, ContextSpec

BATCH = 128  # states
NONE = -1
_STRETCH = 16  # states in a row, along which a λ-return is passed back. More leave a batch too few episodes.
_RECENCY = 2  # a stretch's age is a uniform draw to this power
_STREAM = 2**60  # how far these random numbers lie from those for acting


class Batch(NamedTuple):
    buffer: np.ndarray  # the ring of transitions
    slots: np.ndarray  # for each state, the transition that leads from it to the state before it in the batch; or none
    context: Context  # with a visit for each state


def drawing_code(spec: ContextSpec) -> Compiled:
    """(batch, how many transitions have been buffered, the batch's number in its burst)."""
    n_compared, row_width, n_heads = spec.row.behavior_start, spec.row.width, len(spec.heads)

    @inline
    def leads_to(kept: Record, visit: Record) -> bool:
        """A user's own loop may hand over transitions in any order, and give a mask for s′ alone."""
        same = not kept.terminated
        for column in range(n_compared):
            same &= kept.next_row[column] == visit.row[column]
        return same

    @inline
    def draw(batch: Batch, buffered: int, number: int) -> None:
        visits, oldest = batch.context.visits, max(buffered - len(batch.buffer), 0)
        stream = batch.context.clock.draws + _STREAM + (buffered << 28) + number * BATCH
        count, episode_goes_on = oldest - 1, False
        for place in range(BATCH):
            if place % _STRETCH == 0 or count < oldest:
                age = uniform_at(stream + place) ** _RECENCY * (buffered - oldest)
                count, episode_goes_on = buffered - 1 - int(age), False
            slot, visit = count % len(batch.buffer), visits[place]
            kept = batch.buffer[slot]
            has_next_state = episode_goes_on and (batch.slots[place - 1] == NONE or leads_to(kept, visits[place - 1]))
            row = kept.row if has_next_state else kept.next_row
            for column in range(row_width):
                visit.row[column] = row[column]
            batch.slots[place] = slot if has_next_state else NONE
            episode_goes_on = not (has_next_state and kept.first)
            if has_next_state:
                count = kept.earlier - 1
                for head in range(n_heads):
                    visit.action[head] = kept.action[head]

    return draw
