"""An update rule of your own: Greedy-GQ with momentum, compared with the built-in one."""

from gq_agent import Rule, compare


class MomentumGreedyGQ(Rule):
    name, title = "momentum-greedy-gq", "With momentum"
    vectors = ("theta", "omega", "velocity")
    rates = {"alpha": 1.0, "beta": 1.0}
    constants = {"momentum": 0.5}

    @staticmethod
    def update(step, theta, omega, velocity, alpha, beta, momentum):
        backup = step.backup(theta)
        delta = step.reward + step.discount * backup.value - step.q
        omega_phi = omega.dot(step.phi)
        velocity.scale(momentum)
        velocity.add(alpha * delta, step.phi)
        velocity.add(-alpha * step.discount * omega_phi, backup.gradient)
        theta.add(1.0, velocity)
        omega.add(beta * (delta - omega_phi), step.phi)
        return delta


if __name__ == "__main__":
    report = compare("MDP3", ["greedy-gq", MomentumGreedyGQ], seeds=10, steps=200_000)
    print(report)
