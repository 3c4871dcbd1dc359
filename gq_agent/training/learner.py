"""An agent's state joined to its environment: what the public classes and the experiments both drive."""

import numpy as np
from gymnasium.spaces import Discrete

from gq_agent.data.recoding import recoded
from gq_agent.data.transitions import Transitions
from gq_agent.environments.kinds import AnyEnv, is_vector, spaces_of
from gq_agent.environments.making import brought_settings, exact_model, make_env, observed_in
from gq_agent.exact.objective import Objective
from gq_agent.exact.occupancy import independent_samples
from gq_agent.features.choice import Observed
from gq_agent.features.packing import prefixed, same_space, section
from gq_agent.features.spaces import source_fingerprint
from gq_agent.rules import Rule
from gq_agent.settings import check_names
from gq_agent.spaces.actions import Actions
from gq_agent.support import checks
from gq_agent.support.aliases import Options
from gq_agent.support.files import array_if_named
from gq_agent.training.actors import Actors
from gq_agent.training.diagnostics import exact_objective
from gq_agent.training.own_loop import OwnLoop, TableLoop
from gq_agent.training.single_stream import SingleStream
from gq_agent.training.state import AgentState
from gq_agent.training.vector_stream import VectorStream

_RESET_SEEDS = 1  # a purpose of `AgentState.rng`
_OWN = "own_"  # marks the episode of the user's own loop among those saved


def _check_fits(state: AgentState, env: AnyEnv) -> None:
    theirs = spaces_of(env)
    for what, ours, found in zip(
        ("observation", "action"), (state.values.reader.space, state.actions.space), theirs, strict=True
    ):
        if not same_space(ours, found):
            raise ValueError(
                f"The environment does not match the model: its {what} space is {checks.brief(found)}, "
                f"but the model's is {checks.brief(ours)}"
            )
    if source_fingerprint(theirs[0]) != state.wrapper:
        raise ValueError("The environment does not match the model: its feature wrapper has other settings")
    if observed_in(env).normalized != state.normalized:
        raise ValueError(
            f"The model was trained {'with' if state.normalized else 'without'} VecNormalize on observations; "
            "do the same here"
        )


def _with_complete_policies(chosen: Options, env: AnyEnv) -> Options:
    """A policy's table may leave the rows of terminal states at 0, where the model says which those are."""
    policies = {name: array_if_named(chosen.get(name)) for name in ("target_policy", "behavior_policy")}
    tables = {name: policy for name, policy in policies.items() if isinstance(policy, np.ndarray | list | tuple)}
    model = exact_model(env) if tables else None
    return chosen | {name: model[0].completed(name, table) for name, table in tables.items()} if model else chosen


class Learner:
    """`chosen` holds the user's settings, which are resolved as soon as an environment or data gives the spaces."""

    def __init__(self, rule: type[Rule], chosen: Options, seed: int, state: AgentState | None = None) -> None:
        rule.check()
        check_names(rule, chosen)
        self.rule, self.chosen, self.seed, self.known_state = rule, chosen, seed, state
        self.env: AnyEnv = None
        self._stream: SingleStream | VectorStream | None = None
        self._own_loop: OwnLoop | None = None

    @property
    def state(self) -> AgentState:
        if self.known_state is None:
            raise ValueError("This agent has no spaces yet. Give it an environment, or call learn_offline.")
        return self.known_state

    def _begin(self, observed: Observed, actions: Actions, brought: Options) -> None:
        self.known_state = AgentState.new(self.rule, observed, actions, self.chosen, brought, self.seed)

    def set_env(self, env: AnyEnv) -> None:
        action_space = spaces_of(env)[1]
        if self.known_state:
            _check_fits(self.state, env)
            known = self.state.actions
            self.state.actions = Actions(action_space, known.n_levels, known.joint, known.has_zero)  # in its type
        else:
            self.chosen = _with_complete_policies(self.chosen, env)
            self._begin(
                observed_in(env), Actions(action_space, self.chosen.get("action_levels")), brought_settings(env)
            )
        self.env, self._stream = env, None
        if self.state.settings.sampling == "independent":
            self._sampled_env()  # refuses now what cannot be sampled

    def adopt_spaces(self, data: Transitions) -> Transitions:
        """Give an agent that has no spaces yet those of `data`, and return the data in the agent's terms."""
        if state := self.known_state:
            data = recoded(data, state.schema, state.values.reader.space)
            if (
                state.settings.network
                and state.learning.untrained
                and self.chosen
                and self.chosen.get("features") is None
            ):
                self._begin_with_tiles(data)
            return data
        if data.schema and data.schema.gates and callable(self.chosen.get("features")):
            raise ValueError("allowed= needs built-in features, and these are a function")
        observations, actions = data.spaces()
        if np.ndim(table := self.chosen.get("features", ())) == 3:  # the array knows states that the data may lack
            observations = data.observation_space or Discrete(np.shape(table)[0])
            actions = data.action_space or Discrete(np.shape(table)[1])
        self._begin(
            Observed(observations, data.some_observations, logged=True),
            Actions(actions, self.chosen.get("action_levels")),
            {},
        )
        self.state.schema = data.schema
        return data

    def _begin_with_tiles(self, data: Transitions) -> None:
        """In place of the default network, which only passes could teach: a log's values are right sooner by a fit."""
        actions = Actions(self.state.actions.space, self.chosen.get("action_levels"))
        observed = observed_in(self.env)._replace(sample=data.some_observations, logged=True)
        self._begin(observed, actions, brought_settings(self.env))
        self.forget_loops()

    def reseeded(self, env: AnyEnv, seed: int) -> Learner:
        """A learner with these features, settings and first weights, on a like environment with another seed."""
        twin = Learner.__new__(Learner)
        vars(twin).update(
            vars(self), known_state=self.state.reseeded(seed), seed=seed, env=env, _stream=None, _own_loop=None
        )
        return twin

    def objective(self) -> Objective | None:
        return exact_objective(self.env, self.state)

    def _sampled_env(self) -> AnyEnv:
        """What the transitions come from."""
        if self.state.settings.sampling != "independent":
            return self.env
        model, objective = exact_model(self.env), self.objective()
        if not (model and objective) or objective.adaptive or model[1].features or is_vector(self.env):
            raise ValueError(
                "Independent sampling needs one environment with a known model, and a fixed behaviour policy"
            )
        return make_env(
            independent_samples(objective.mdp, objective.behavior(self.state.learning.task.theta), objective.time_limit)
        )

    def open_stream(self, restart: bool) -> SingleStream | VectorStream:
        """The environment, joined to the weights and ready to advance."""
        if self.env is None:
            raise ValueError("learn needs an environment: pass env= to the constructor or to load, or call set_env")
        self._forget_stale_loops()
        state, stream = self.state, self._stream
        state.require_code()
        if stream is None:
            stream = (VectorStream if is_vector(self.env) else SingleStream)(self._sampled_env(), state)
            stream.start(int(state.rng(_RESET_SEEDS).integers(2**31)) if state.online else state.seed)
            if not restart and isinstance(stream, SingleStream):
                stream.resume(state.learning.unfinished)
        elif restart or not stream.started:
            stream.start(None)
        self._stream, state.learning.unfinished = stream, {}
        return stream

    def forget_loops(self) -> None:
        """After learning offline, which may have changed the features and the settings."""
        self._stream = self._own_loop = None

    def _forget_stale_loops(self) -> None:
        """They hold the arrays of the values that they were made for."""
        if any(loop and loop.actors.values is not self.state.values for loop in (self._stream, self._own_loop)):
            self.forget_loops()

    def own_loop(self, masked: bool) -> OwnLoop:
        loop = self._own_loop
        if (
            loop is None
            or (masked and not loop.actors.spec.masks_supplied)
            or loop.actors.values is not loop.actors.state.values
        ):
            self._forget_stale_loops()
            state, loop = self.state, self._own_loop
            state.require_code()
            actors = Actors(state, 1, masked or bool(state.schema and state.schema.gates))
            if episode := loop.actors.episode() if loop else section(state.learning.unfinished, _OWN):
                actors.resume_episode(episode)
            self._own_loop = loop = (TableLoop if state.schema else OwnLoop)(actors)
        return loop

    def note_unfinished(self) -> None:
        """Put the episodes that are under way in the state, for it to be saved."""
        if isinstance(self._stream, SingleStream):
            self.state.learning.unfinished = self._stream.unfinished()
        if self._own_loop:
            self.state.learning.unfinished |= prefixed(self._own_loop.actors.episode(), _OWN)
