"""A rule that works on single weights: Q-learning with Autostep (Mahmood, Sutton, Degris and Pilarski 2012)."""

import math

from gq_agent import Rule, compare


class AutostepQ(Rule):
    """Each weight's step size is α · exp(`gain`), which grows while its updates agree with its recent ones."""

    name, title = "autostep-q", "Autostep Q"
    vectors = ("theta", "gain", "recent", "scale")
    constants = {"meta_step": 0.01, "memory": 10_000.0}

    @staticmethod
    def update(step, theta, gain, recent, scale, alpha, meta_step, memory):
        delta = step.reward + step.discount * step.backup(theta).value - step.q
        effect = 0.0  # the share of δ that this update will take away
        for k in range(step.phi.size()):
            i, x = step.phi.entry(k)
            agreement = delta * x * recent.get(i)
            pace = alpha * math.exp(gain.get(i)) * x * x / memory
            scale.set(i, max(abs(agreement), scale.get(i) + pace * (abs(agreement) - scale.get(i))))
            if scale.get(i) > 0:
                gain.set(i, gain.get(i) + meta_step * agreement / scale.get(i))
            effect += alpha * math.exp(gain.get(i)) * x * x
        for k in range(step.phi.size()):
            i, x = step.phi.entry(k)
            gain.set(i, gain.get(i) - math.log(max(effect, 1.0)))
            size = alpha * math.exp(gain.get(i))
            theta.set(i, theta.get(i) + size * delta * x)
            recent.set(i, recent.get(i) * (1 - size * x * x) + size * delta * x)
        return delta


if __name__ == "__main__":
    print(compare("gq/MountainCar-v0", ["q-learning", AutostepQ], alpha=0.05, trace_decay=0, seeds=5))
