"""μ: the long-run share of each state and action in the data that a learner sees."""

import copy

import numpy as np

from gq_agent.environments.mdp import FiniteMDP
from gq_agent.support.aliases import Matrix
from gq_agent.support.matrices import fixed_point

_TINY = 1e-200


def occupancy(mdp: FiniteMDP, policy: np.ndarray, time_limit: int | None) -> np.ndarray:
    """(S, A), counting in the restarts after termination and after `time_limit` steps."""
    visits = _stationary(mdp, policy) if time_limit is None else _episode_visits(mdp, policy, time_limit)
    return (visits / visits.sum())[:, None] * policy


def _episode_visits(mdp: FiniteMDP, policy: np.ndarray, time_limit: int) -> np.ndarray:
    """Episodes are independent, so the long-run shares are those of one episode's expected visits."""
    forward = mdp.chain(policy).T
    present, visits = mdp.initial, np.zeros(mdp.n_states)
    for step in range(1, time_limit + 1):
        visits += present
        earlier, present = present, forward @ present
        if step % 16 == 0 and np.abs(present - earlier).sum() < 1e-15 and not present[visits == 0].any():
            return visits + (time_limit - step) * present
    return visits


def restart_chain(mdp: FiniteMDP, policy: np.ndarray) -> Matrix:
    """The chain with one more state, the last, which termination leads to and which leads to the start."""
    from scipy import sparse

    outcomes, hub = mdp.outcomes, mdp.n_states
    starts = np.flatnonzero(mdp.initial)
    values = np.append(outcomes.probability * policy.ravel()[mdp.pair], mdp.initial[starts])
    rows = np.append(outcomes.state, np.full(len(starts), hub))
    columns = np.append(np.where(outcomes.terminated, hub, outcomes.successor), starts)
    chain = sparse.csr_array((values, (rows, columns)), shape=(hub + 1, hub + 1))
    chain.eliminate_zeros()
    return chain


def _stationary(mdp: FiniteMDP, policy: np.ndarray) -> np.ndarray:
    """The limit of time averages from the start, which periodic and reducible chains have too."""
    from scipy.sparse import csgraph

    chain, hub = restart_chain(mdp, policy), mdp.n_states
    reached = np.sort(csgraph.breadth_first_order(chain, hub, return_predecessors=False))
    chain = chain[reached][:, reached]
    n_classes, label = csgraph.connected_components(chain, connection="strong")
    sources, targets = chain.nonzero()
    transient = np.isin(label, label[sources[label[sources] != label[targets]]])

    def flow(origin: np.ndarray, through: np.ndarray) -> np.ndarray:
        """The expected visits to `through`, for mass that enters there and stays there."""
        visits = np.zeros(len(reached))
        if through.any():
            visits[through] = fixed_point(chain[through][:, through].T.tocsr(), origin[through])
        return visits

    start = (reached == hub).astype(float)
    entered = np.bincount(label, ~transient * (start + chain.T @ flow(start, transient)), n_classes)

    # Count the visits between returns to one state of each class. A popular one keeps the system well posed.
    popularity = ~transient * 1.0
    for _ in range(50):
        popularity = (popularity + chain.T @ popularity) / 2
    order = np.lexsort((-popularity, label))
    anchor = np.zeros(len(reached), bool)
    anchor[order[np.searchsorted(label[order], np.arange(n_classes))]] = True
    anchor &= ~transient
    visits = anchor + flow(chain.T @ anchor.astype(float), ~transient & ~anchor)
    visits = np.where(transient | (reached == hub), 0.0, np.maximum(visits, _TINY))
    shares = np.zeros(hub + 1)
    shares[reached] = visits * (entered / np.maximum(np.bincount(label, visits), _TINY))[label]
    return shares[:hub]


def mixing(mdp: FiniteMDP, policy: np.ndarray) -> float | None:
    """The second largest modulus of an eigenvalue of the unbroken chain, restarted after termination.

    The distance from μ shrinks by about this factor a step. None if it could not be found.
    """
    from scipy.sparse import csgraph, linalg

    chain, hub = restart_chain(mdp, policy), mdp.n_states
    states = np.sort(csgraph.breadth_first_order(chain, hub, return_predecessors=False))[:-1]
    moves = chain[states][:, states]
    ending = chain[states][:, [hub]].toarray().ravel()
    initial = mdp.initial[states]
    if len(states) <= 2_000:
        eigenvalues = np.linalg.eigvals(moves.toarray() + np.outer(ending, initial))
    else:
        operator = linalg.LinearOperator(moves.shape, lambda x: moves @ x + ending * (initial @ x), dtype=float)
        start = np.random.default_rng(0).random(len(states))
        try:
            eigenvalues = linalg.eigs(operator, 3, v0=start, ncv=40, maxiter=100, tol=1e-2, return_eigenvectors=False)
        except linalg.ArpackNoConvergence:
            return None
        if np.sort(np.abs(eigenvalues))[-2] > 0.98:  # too near 1 to tell from it at this tolerance
            return None
    return float(min(np.sort(np.abs(np.append(eigenvalues, 0.0)))[-2], 1.0))


def independent_samples(mdp: FiniteMDP, policy: np.ndarray, time_limit: int | None) -> FiniteMDP:
    """`mdp` with one step an episode, from a state drawn by μ: each transition is then independent of the rest."""
    restarting = copy.copy(mdp)
    vars(restarting).pop("fingerprint", None)
    restarting.initial, restarting.time_limit = occupancy(mdp, policy, time_limit).sum(axis=1), 1
    return restarting
