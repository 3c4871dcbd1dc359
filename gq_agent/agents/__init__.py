"""The classes that users hold. They check arguments and keep the logs; a `Learner` does the rest."""

from gq_agent.agents.agent import Agent, GreedyGQAgent, QLearningAgent
from gq_agent.agents.predictor import ValuePredictor

__all__ = ["Agent", "GreedyGQAgent", "QLearningAgent", "ValuePredictor"]
