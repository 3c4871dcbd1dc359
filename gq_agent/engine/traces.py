"""What a rule's `Trace` is in compiled code, at a cost proportional to its live entries.

A trace is a list of (weight index, value) times one scale, so decaying it is a single product.
"""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, rarely
from gq_agent.compiler.jit import Record, inline, once
from gq_agent.compiler.methods import with_methods
from gq_agent.engine.question import Question
from gq_agent.engine.step_sizes import own_share
from gq_agent.features.encoder import Layout, feature_code
from gq_agent.support.aliases import Native

CUTOFF = 1e-6  # an entry is dropped below this share of the largest entry of the newest φ
ROUGH_CUTOFF = 1e-2  # the same, unless the rule must run as published. It learns as well, and sooner.
_SWEEP_BELOW = 0.125  # small entries are looked for each time that the trace has decayed this much
_BLOCK = 8  # entries are visited in whole blocks, with zeros past the last
_SLOT_EACH = 2**17  # up to this many weights, each has a slot in every actor


def capacity(n_weights: int, n_active: int, decay: float, n_actors: int) -> int:
    """The length of an actor's trace array: a power of two.

    With many weights, many actors have room only for what can be live, so that memory does not grow as
    actors × weights; two weights may then share a slot, which at worst lists one of them twice.
    """
    needed = n_weights + n_active + _BLOCK
    if n_actors > 1 and decay < 1 and n_weights > _SLOT_EACH:
        lifetime = math.log(CUTOFF * _SWEEP_BELOW * (1 - decay)) / math.log(max(decay, 0.5))
        needed = min(needed, 4 * n_active * math.ceil(lifetime))
    return 1 << needed.bit_length()


@inline
def _set_size(entries: np.ndarray, memory: Record, size: np.uint32) -> None:
    memory.trace_size = size
    for padding in range(_BLOCK - 1):
        entries[np.uint64(size + padding)].value = 0.0


@inline
def _sweep(entries: np.ndarray, places: np.ndarray, memory: Record, threshold: float) -> None:
    """Fold the scale into the entries, and drop the small ones."""
    kept, wrap, scale = np.uint32(0), np.uint32(len(entries) - 1), memory.trace_scale
    for position in range(memory.trace_size):
        index, share, value = entries[position].index, entries[position].share, entries[position].value * scale
        entries[kept].index, entries[kept].share, entries[kept].value = index, share, value
        places[index & wrap] = kept
        kept = np.uint32(kept + (abs(value) > threshold))
    _set_size(entries, memory, kept)
    memory.trace_scale = 1.0


@with_methods
class ShortTrace(NamedTuple):
    """A built-in rule's trace when λ = 0, which the rule decays to nothing at each step: a multiple of φ."""

    phi: Native
    question: Question
    actor: int
    multiple: Scratch

    def decay(self, factor: float) -> None:
        self.multiple[0] = -0.0

    def add(self, amount: float) -> None:
        self.multiple[0] += amount

    def replace(self) -> None:
        self.multiple[0] = 1.0

    def dot_phi(self) -> float:
        return 0.0  # asked for between decaying and adding

    def dot_array(self, weights: np.ndarray) -> float:
        return self.multiple[0] * self.phi.dot_array(weights)

    def add_to_vector(self, question: Question, number: int, amount: float) -> None:
        self.phi.add_to_vector(question, number, amount * self.multiple[0])


@once
def long_trace_type(layout: Layout, n_heads: int, may_aid: bool) -> type:
    code, most_active = feature_code(layout), layout.n_active * n_heads
    entry, count = code.entry, code.n_active
    unit = layout.scale / n_heads  # the entries leave out this factor of φ

    @with_methods
    class LongTrace(NamedTuple):
        phi: Native
        question: Question
        actor: int
        unused: Scratch

        def decay(self, factor: float) -> None:
            context, question = self.phi.context, self.question
            visit, memory = context.visits[self.phi.visit], question.memories[self.actor]
            memory.trace_scale *= factor
            if memory.trace_scale == 0.0:
                memory.trace_size, memory.trace_scale = 0, 1.0
            elif not _SWEEP_BELOW <= memory.trace_scale <= 1 / _SWEEP_BELOW:
                largest = 0.0
                for k in range(count(visit)):
                    largest = max(largest, abs(entry(context.tables, visit, visit.action[0], k)[1]))
                cutoff = ROUGH_CUTOFF if question.status.settings.bounded else CUTOFF
                _sweep(question.traces[self.actor], question.trace_places[self.actor], memory, cutoff * largest)

        def merge(self, old_share: float, amount: float) -> None:
            """Where φ is active, e becomes old_share · e + amount · φ."""
            context, question = self.phi.context, self.question
            visit, memory = context.visits[self.phi.visit], question.memories[self.actor]
            entries, places = question.traces[self.actor], question.trace_places[self.actor]
            threshold, tracks_usage = CUTOFF, may_aid and question.status.settings.tracks_usage
            # A trace fills up only with features of very different sizes.
            while rarely(memory.trace_size + most_active + _BLOCK >= len(entries)):
                _sweep(entries, places, memory, threshold)
                threshold *= 16
            size = memory.trace_size
            gain = amount / memory.trace_scale
            wrap = np.uint32(len(entries) - 1)
            for head in range(n_heads):
                action = visit.action[head]
                for k in range(count(visit)):
                    index, value = entry(context.tables, visit, action, k)
                    # A slot is believed only if it points back, so slots never need clearing.
                    slot = places[index & wrap]
                    live = (slot < size) & (entries[slot].index == index)
                    slot = slot if live else size
                    old = entries[slot].value if live else 0.0
                    entries[slot].value = (old_share * old if value else old) + gain * value
                    entries[slot].index = index
                    if tracks_usage:
                        entries[slot].share = own_share(question.usage, index)
                    places[index & wrap] = slot
                    size = np.uint32(size + (not live))
            _set_size(entries, memory, size)

        def add(self, amount: float) -> None:
            self.merge(1.0, amount)

        def replace(self) -> None:
            self.merge(0.0, 1.0)

        def dot_phi(self) -> float:
            context, question = self.phi.context, self.question
            visit, memory = context.visits[self.phi.visit], question.memories[self.actor]
            entries, places = question.traces[self.actor], question.trace_places[self.actor]
            total, own_steps = 0.0, question.status.settings.stepped[0]
            for head in range(n_heads):
                for k in range(count(visit)):
                    index, value = entry(context.tables, visit, visit.action[head], k)
                    slot = places[index & (len(entries) - 1)]
                    if slot < memory.trace_size and entries[slot].index == index:
                        total += entries[slot].value * value * (own_share(question.usage, index) if own_steps else 1.0)
            return total * memory.trace_scale * unit * unit

        def dot_array(self, weights: np.ndarray) -> float:
            memory, entries = self.question.memories[self.actor], self.question.traces[self.actor]
            even = odd = 0.0  # two sums halve the chain of dependent additions
            for block in range((memory.trace_size + _BLOCK - 1) // _BLOCK):
                for pair in range(_BLOCK // 2):
                    at = np.uint64(block * _BLOCK + 2 * pair)
                    even += weights[entries[at].index] * entries[at].value
                    odd += weights[entries[at + np.uint64(1)].index] * entries[at + np.uint64(1)].value
            return (even + odd) * (memory.trace_scale * unit)

        def add_to_vector(self, question: Question, number: int, amount: float) -> None:
            weights, stepped = question.vectors[number], may_aid and question.status.settings.stepped[number] != 0
            memory, entries = self.question.memories[self.actor], self.question.traces[self.actor]
            amount *= memory.trace_scale * unit
            for block in range((memory.trace_size + _BLOCK - 1) // _BLOCK):
                for within in range(_BLOCK):
                    at = np.uint64(block * _BLOCK + within)
                    share = entries[at].share if stepped else 1.0
                    weights[entries[at].index] += amount * entries[at].value * share

    return LongTrace
