"""Greedy-GQ's successors, which all average its two directions over batches.

G = δ φ − γ′ (ω·φ) φ̂′     θ's direction
H = (δ − ω·φ) φ            ω's direction

A batch already averages noise away, so their weights have no step sizes of their own.
"""

from gq_agent.compiler.jit import inline
from gq_agent.rules.rule import Rule, Step, Vector, Weights


@inline
def _add_directions(
    step: Step, theta: Weights, omega: Weights, first: Vector, first_amount: float, second: Vector, second_amount: float
) -> float:
    """Add a multiple of G at (θ, ω) to `first`, and one of H to `second`. Returns δ."""
    backup, omega_phi = step.backup(theta), omega.dot(step.phi)
    delta = step.reward - theta.dot(step.phi) + step.discount * backup.value
    first.add(first_amount * delta, step.phi)
    first.add(-first_amount * step.discount * omega_phi, backup.gradient)
    second.add(second_amount * (delta + step.discount * backup.excess - omega_phi), step.phi)
    return delta


@inline
def _spend(vector: Vector, rate: float, mean: Vector) -> None:
    vector.add(rate, mean)
    mean.scale(0.0)


class MinibatchGreedyGQ(Rule):
    """Xu and Liang (2021): G and H averaged over `batch_size` transitions in a row, at fixed weights."""

    name, title = "minibatch-greedy-gq", "Mini-batch Greedy-GQ"
    vectors = ("theta", "omega", "mean_g", "mean_h")
    stepped = ()
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"batch_size": 10}

    @staticmethod
    def update(
        step: Step,
        theta: Vector,
        omega: Vector,
        mean_g: Vector,
        mean_h: Vector,
        alpha: float,
        beta: float,
        batch_size: float,
    ) -> float:
        delta = _add_directions(step, theta, omega, mean_g, 1 / batch_size, mean_h, 1 / batch_size)
        if (step.count + 1) % int(batch_size) == 0:
            _spend(theta, alpha, mean_g)
            _spend(omega, beta, mean_h)
        return delta


class NestedGreedyGQ(Rule):
    """Wang, Zhou and Zou (2024): `inner_steps` batches update ω at a fixed θ, and then one batch updates θ."""

    name, title = "nested-greedy-gq", "Nested-loop Greedy-GQ"
    vectors = ("theta", "omega", "mean")
    stepped = ()
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"batch_size": 5, "inner_steps": 3}

    @staticmethod
    def update(
        step: Step,
        theta: Vector,
        omega: Vector,
        mean: Vector,
        alpha: float,
        beta: float,
        batch_size: float,
        inner_steps: float,
    ) -> float:
        batch, place = divmod(step.count, int(batch_size))
        for_theta = batch % (int(inner_steps) + 1) == inner_steps
        share_g, share_h = (1 / batch_size, 0.0) if for_theta else (0.0, 1 / batch_size)
        delta = _add_directions(step, theta, omega, mean, share_g, mean, share_h)
        if place == batch_size - 1:
            _spend(theta if for_theta else omega, alpha if for_theta else beta, mean)
        return delta


class VRGreedyGQ(Rule):
    """Ma, Chen, Zhou and Zou (2021): SVRG on both directions, over epochs of `batch_size` transitions.

    The weights stand still while an epoch's transitions arrive, and G and H are averaged at that anchor. Then each
    of `batch_size` draws from the epoch moves θ by α [G(θ, ω) − G(anchor) + mean G], and ω likewise.
    """

    name, title = "vr-greedy-gq", "VR-Greedy-GQ"
    vectors = ("theta", "omega", "anchor_theta", "anchor_omega", "mean_g", "mean_h")
    stepped = ()
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"batch_size": 100}

    @staticmethod
    def update(
        step: Step,
        theta: Vector,
        omega: Vector,
        anchor_theta: Vector,
        anchor_omega: Vector,
        mean_g: Vector,
        mean_h: Vector,
        alpha: float,
        beta: float,
        batch_size: float,
    ) -> float:
        if step.count % int(batch_size) == 0:
            for vector in (anchor_theta, anchor_omega, mean_g, mean_h):
                vector.scale(0.0)
            anchor_theta.add(1.0, theta)
            anchor_omega.add(1.0, omega)
        return _add_directions(step, theta, omega, mean_g, 1 / batch_size, mean_h, 1 / batch_size)

    @staticmethod
    def revisit(
        step: Step,
        theta: Vector,
        omega: Vector,
        anchor_theta: Vector,
        anchor_omega: Vector,
        mean_g: Vector,
        mean_h: Vector,
        alpha: float,
        beta: float,
        batch_size: float,
    ) -> float:
        delta = _add_directions(step, theta, omega, theta, alpha, omega, beta)
        _add_directions(step, anchor_theta, anchor_omega, theta, -alpha, omega, -beta)
        theta.add(alpha, mean_g)
        omega.add(beta, mean_h)
        return delta
