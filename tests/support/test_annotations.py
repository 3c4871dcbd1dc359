"""Annotations that name what only a type checker imports do no harm."""

import inspect
import pickle
import threading
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import pytest

import gq_agent
from gq_agent import Agent, Rule
from gq_agent.runs.cluster import packed
from gq_agent.support.fingerprint import fingerprint

if TYPE_CHECKING:
    from numbers import Real

    from gq_agent import Step, Vector

UNRELATED = [threading.Lock()]  # cannot be pickled


class AnnotatedQLearning(Rule):
    @staticmethod
    def update(step: Step, theta: Vector, alpha: Real) -> Real:
        delta = step.reward + step.discount * step.backup(theta).value - step.q
        theta.add(alpha * delta, step.phi)
        return delta


@dataclass
class Scaled:
    scale: Real = 2.0

    def __call__(self, value: Real) -> Real:
        return self.scale * value


def test_such_a_rule_learns():
    ours, built_in = (Agent("MDP3", algorithm=rule, seed=0).learn(100) for rule in (AnnotatedQLearning, "q-learning"))
    np.testing.assert_allclose(ours.theta, built_in.theta)


def test_such_code_travels_to_workers():
    job = SimpleNamespace(users_modules={__name__}, features=Scaled())
    ((arrived, _),) = pickle.loads(packed([(job, None)]).args[1])
    assert arrived.features(3.0) == 6.0


def test_other_globals_are_no_part_of_its_fingerprint(monkeypatch):
    before = fingerprint(Scaled())
    monkeypatch.setitem(globals(), "UNRELATED", [1.0])
    assert fingerprint(Scaled()) == before


@pytest.mark.parametrize("name", ["Transitions", "GreedyGQAgent", "ValuePredictor", "FiniteMDP", "sweep"])
def test_a_public_signature_can_be_read(name):
    assert inspect.signature(getattr(gq_agent, name)).parameters
