"""A network's update: draw a batch, teach each question's last layer, backpropagate, and step by Adam."""

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, inline, kernel
from gq_agent.compiler.references import by_reference
from gq_agent.engine.question import QuestionSpec
from gq_agent.features.layers import Activations, Matrices, backward_code, forward_code
from gq_agent.features.scaling import write_inputs
from gq_agent.loops.adam import adam_step
from gq_agent.loops.drawing import BATCH, Batch, drawing_code
from gq_agent.loops.last_layer import LastLayer, teaching_code
from gq_agent.loops.rarity import write_rarities
from gq_agent.loops.workspace import DIVERGED
from gq_agent.policies import Greedy
from gq_agent.rules.q_learning import QLearning

_EXPLORERS_INFLUENCE = 0.25  # on the hidden layers. While the task has no rewards, Adam makes that a whole step.


class Trunk(NamedTuple):
    """The hidden layers."""

    scaling: np.ndarray
    flags: np.ndarray
    weights: np.ndarray
    matrices: Matrices  # views of the weights
    gradient: np.ndarray
    gradients: Matrices  # likewise, of the gradient
    moments: np.ndarray  # Adam's
    n_steps: np.ndarray  # likewise: one count
    activations: Activations
    slopes: Matrices  # the gradient at each layer's outputs


class BatchWork(NamedTuple):
    batch: Batch
    trunk: Trunk
    task: LastLayer
    explorer: LastLayer
    counts: np.ndarray  # see `rarity.py`


@kernel
def batch_updates(spec: QuestionSpec, hidden: tuple[int, ...], n_blocks: int, kept_type: np.dtype) -> Compiled:
    """Make `n_batches` updates. Returns a fault, or 0."""
    n_units, draw = hidden[-1], drawing_code(spec.context)
    forward, backward = forward_code(hidden, True), backward_code(hidden)
    teach_task = teaching_code(spec, n_units, n_blocks)
    teach_explorer = teaching_code(
        spec._replace(rule=QLearning, target=Greedy), n_units, n_blocks, _EXPLORERS_INFLUENCE
    )

    @inline
    def update(work: BatchWork, explores: bool) -> bool:
        batch, trunk, task, explorer = work.batch, work.trunk, work.task, work.explorer
        inputs, features, slopes = trunk.activations.values[0], trunk.activations.values[-1], trunk.slopes[-1]
        for place in range(BATCH):
            write_inputs(trunk.scaling, trunk.flags, batch.context.visits[place].row, inputs[place])
            task.rewards[place] = batch.buffer[max(batch.slots[place], 0)].reward
        forward(trunk.matrices, trunk.activations)
        slopes[:] = 0.0
        if not teach_task(task, batch, features, slopes):
            return False
        if explores:
            write_rarities(inputs, batch.slots, work.counts, explorer.rewards)
            teach_explorer(explorer, batch, features, slopes)
        if task.progress.batches or explorer.progress.batches:
            trunk.n_steps[0] += 1
            backward(trunk.matrices, trunk.activations, trunk.slopes, trunk.gradients)
            adam_step(trunk.weights, trunk.gradient, trunk.moments, trunk.n_steps[0], task.rates[0] / n_units)
        return True

    def run(batch_work: BatchWork, buffered: int, n_batches: int, explores: bool) -> int:
        work = by_reference(batch_work)
        for number in range(n_batches):
            draw(work.batch, buffered, number)
            if not update(work, explores):
                return DIVERGED
        return 0

    return run
