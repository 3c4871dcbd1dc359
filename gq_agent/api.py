"""The public names, all of which can be imported from `gq_agent`."""

from gq_agent.agent import Agent, GreedyGQAgent, QLearningAgent
from gq_agent.core.random import uniform
from gq_agent.environments.compiled import CompiledEnv, Dynamics
from gq_agent.environments.lookup import make_env
from gq_agent.errors import DivergenceError
from gq_agent.experiments.check import check
from gq_agent.experiments.compare import compare
from gq_agent.experiments.evaluate import evaluate
from gq_agent.experiments.reproduce import reproduce
from gq_agent.experiments.results import load_results
from gq_agent.experiments.sweep import sweep
from gq_agent.experiments.train import train
from gq_agent.features.maps import Fourier, OneHot, Tiles
from gq_agent.features.wrappers import FourierFeatures, OneHotFeatures, TileFeatures
from gq_agent.finite.mdp import FiniteMDP
from gq_agent.finite.objective import Objective
from gq_agent.offline.transitions import Transitions
from gq_agent.policies import EpsilonGreedy, Greedy, Mellowmax, Softmax
from gq_agent.schedules import HorizonPower, LinearDecay, PowerDecay
from gq_agent.training.callbacks import Periodic

__all__ = [
    "Agent",
    "CompiledEnv",
    "DivergenceError",
    "Dynamics",
    "EpsilonGreedy",
    "FiniteMDP",
    "Fourier",
    "FourierFeatures",
    "Greedy",
    "GreedyGQAgent",
    "HorizonPower",
    "LinearDecay",
    "Mellowmax",
    "Objective",
    "OneHot",
    "OneHotFeatures",
    "Periodic",
    "PowerDecay",
    "QLearningAgent",
    "Softmax",
    "TileFeatures",
    "Tiles",
    "Transitions",
    "check",
    "compare",
    "evaluate",
    "load_results",
    "make_env",
    "reproduce",
    "sweep",
    "train",
    "uniform",
]
