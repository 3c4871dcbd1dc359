"""Teaching a network. Steps of the environment only fill the buffer; between them come bursts of updates."""

import numpy as np

from gq_agent.compiler.blas import on_one_thread
from gq_agent.compiler.references import Packed
from gq_agent.engine.outputs import OutputsLayout
from gq_agent.engine.question import Context, QuestionSpec
from gq_agent.engine.weights import Weights
from gq_agent.features.encoder import Encoder, visit_type
from gq_agent.features.layers import Activations, matrices_in
from gq_agent.features.network import NetworkEncoder
from gq_agent.features.scaling import scaling_for
from gq_agent.features.sharing import SharingEncoder
from gq_agent.loops.batches import BatchWork, Trunk, batch_updates
from gq_agent.loops.drawing import BATCH, Batch
from gq_agent.loops.last_layer import LastLayer
from gq_agent.loops.rarity import new_counts
from gq_agent.loops.workspace import Workspace

BURST = 64  # steps of the environment from one burst to the next
_FIRST_BURST = 256  # steps
_SCALINGS_A_DOUBLING, _SCALING_ROWS = 8, 4_096


class NetworkTrainer:
    """For one buffer. `spec` is the task's, and `workspace` that of a loop which fills the buffer."""

    def __init__(
        self, encoder: Encoder, task: Weights, explorer: Weights, spec: QuestionSpec, workspace: Workspace
    ) -> None:
        assert isinstance(encoder, SharingEncoder)
        assert isinstance(encoder.inner, NetworkEncoder)
        self._encoder, self._network, self._task = encoder, encoder.inner, task
        self._status, self.buffer = workspace.status, workspace.buffer
        self._n_blocks = encoder.sharing.n_blocks
        outputs = encoder.sharing.around(OutputsLayout(self._n_blocks, encoder.layout.width, 1, 1.0))
        self.spec = spec._replace(context=spec.context._replace(layout=outputs))
        self.work = self._new_work(workspace.context, explorer)
        self.packed = Packed(self.work)
        self._kernel = batch_updates(self.spec, self._network.hidden, self._n_blocks, self.buffer.dtype)
        self._trained_at = 0  # the count of buffered transitions at the last burst
        self._scaled_at = 0  # likewise, when the inputs were last scaled
        self._owed = 0.0  # batches

    def _new_work(self, context: Context, explorer: Weights) -> BatchWork:
        network, spec, n_features = self._network, self.spec.context, self._network.layout.n_active
        visits = np.zeros(BATCH, visit_type(spec.layout, spec.row.width, len(spec.heads)))
        visits["index"][:, 0] = np.arange(BATCH) * self._n_blocks
        gradient, activations = np.zeros_like(network.weights), Activations.for_rows(BATCH, network.sizes)
        return BatchWork(
            batch=Batch(self.buffer, np.zeros(BATCH, np.int64), context._replace(tables=(), visits=visits)),
            trunk=Trunk(
                network.scaling,
                network.flags,
                network.weights,
                network.matrices,
                gradient,
                gradients=matrices_in(gradient, network.sizes),
                moments=np.zeros((2, len(gradient)), np.float32),
                n_steps=np.zeros(1, np.int64),
                activations=activations,
                slopes=tuple(map(np.zeros_like, activations.normed)),
            ),
            task=LastLayer.of(self._task, n_features, self._n_blocks),
            explorer=LastLayer.of(explorer, n_features, self._n_blocks),
            counts=new_counts(network.layout.width),
        )

    def catch_up(self, rates: np.ndarray, may_rescale: bool, explores: bool) -> None:
        """Make the updates that the latest transitions have earned. `rates` holds the rule's step sizes."""
        buffered, task = int(self._status["rings"]["buffered"]), self._task
        if task.updates < _FIRST_BURST or not buffered:
            return
        kept = self.buffer[:buffered]
        # After `load`, the buffer holds only a corner of what the network has learnt from.
        is_typical = len(kept) >= min(task.updates / 2, len(self.buffer))
        is_due = buffered >= self._scaled_at * (1 + 1 / _SCALINGS_A_DOUBLING)
        if is_due and ((may_rescale and is_typical) or not task.theta.any()):
            self._scaled_at = buffered
            self._network.scaling[:] = scaling_for(self._some_rows(kept))
        if task.status["settings"]["centered"] and not task.centering["levelled"]:
            self._level(kept)
        self._owed += (buffered - self._trained_at) * self._status["settings"]["replay"] / BATCH
        n_batches, self._owed = divmod(self._owed, 1.0)
        self._trained_at = buffered
        for layer in (self.work.task, self.work.explorer):
            layer.rates[:] = rates[: len(layer.rates)]
            without_biases = layer.weights[0, : -self._n_blocks]
            layer.progress["largest"] = np.abs(without_biases).max(initial=0.0) * self._network.layout.scale
        with on_one_thread():
            if self._kernel(self.packed, buffered, int(n_batches), explores):
                task.guard["diverged_at"] = task.updates

    def _some_rows(self, kept: np.ndarray) -> np.ndarray:
        slots = np.random.default_rng(0).integers(len(kept), size=min(_SCALING_ROWS, 2 * len(kept)))
        return kept["row"][slots, : self._network.layout.width].astype(float)

    def _level(self, kept: np.ndarray) -> None:
        """Start from the one number that fits all values best, so that a constant in the rewards does no harm.

        Where all rewards are equal, only an end can tell states apart. Values then start from 0, which is an end's,
        so that under a cost for each step the agent tries what it has not.
        """
        task = self._task
        ends = np.where(kept["terminated"], 1.0, 1.0 - task.status["settings"]["gamma"]).sum()
        if not ends:
            task.centering["average_reward"] = kept["reward"].mean()
        elif not task.theta.any() and np.ptp(kept["reward"]) > 0:
            self._encoder.add_to_values(task.theta, kept["reward"].sum() / ends)
        task.centering["levelled"] = True
