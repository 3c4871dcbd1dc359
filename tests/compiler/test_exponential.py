import numpy as np

from gq_agent.compiler.exponential import exp_of_negative
from gq_agent.compiler.jit import kernel


@kernel
def _exponentials():
    def run(values):
        for number in range(len(values)):
            values[number] = exp_of_negative(values[number])

    return run


def test_it_agrees_with_numpy():
    rng = np.random.default_rng(0)
    exponents = -np.concatenate([rng.uniform(0, 708, 50_000), 10 ** rng.uniform(-20, 1, 50_000)])
    _exponentials()(found := exponents.copy())
    np.testing.assert_allclose(found, np.exp(exponents), rtol=6e-16)


def test_its_ends():
    _exponentials()(found := np.array([0.0, -709.0, -1e300, -np.inf, np.nan]))
    np.testing.assert_array_equal(found, [1.0, 0.0, 0.0, 0.0, np.nan])
