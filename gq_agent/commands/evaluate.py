"""How good a saved policy is, and what it looks like."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np

from gq_agent.agents.agent import Agent
from gq_agent.agents.base import learner_of
from gq_agent.commands.run_folder import RunFolder
from gq_agent.environments.making import EnvLike, exact_model, make_env
from gq_agent.reporting.intervals import interval
from gq_agent.rules import RuleLike
from gq_agent.runs.names import find_rule
from gq_agent.runs.rollouts import play
from gq_agent.support import checks
from gq_agent.support.aliases import Json, Options, PathLike
from gq_agent.support.files import replacing
from gq_agent.training.state import AgentState

_GIF_STEPS, _TEXT_GIF_STEPS = 500, 60
_LISTED_STATES = 50


def evaluate(
    run: PathLike,
    env: EnvLike | None = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    gif: PathLike | None = None,
    logdir: PathLike | None = None,
    env_options: Options | None = None,
    algorithm: RuleLike | None = None,
) -> Json:
    """Play the greedy policy, and return a summary with its mean `return` and that one's 95% interval.

    Where the state is a grid or has two dimensions, the policy is drawn too.

    Args:
        run: A run's folder, or a model file.
        env: Where to play. By default, where the run learnt.
        episodes: How many.
        seed: That of the first episode.
        max_steps: Where to cut an episode. By default at its time limit, or else after 2,000 steps.
        gif: Where to record one episode.
        logdir: Put `policy.png` in a new folder here, and not beside the model.
        env_options: Arguments of the environment.
        algorithm: Needed only for a rule of your own.
    """
    from gq_agent.reporting.policy_map import draw_policy

    episodes, seed = checks.count("episodes", episodes, high=10**8), checks.count("seed", seed, 0)
    max_steps = checks.optional_count("max_steps", max_steps)
    folder = RunFolder.find(run, logdir or "logs")
    source, options = folder.env(env, env_options)
    if source is None:
        raise ValueError(
            f"{run} does not name its environment. Pass --env (in Python, env=), or --dataset to judge by logged data."
        )
    made = make_env(source, **options)
    agent = Agent.load(folder.model, made, algorithm=algorithm and find_rule(algorithm))
    state = learner_of(agent).state
    if state.settings.rule.state_values:
        raise ValueError(f"{run} holds state values, and no policy to evaluate. Its summary.json has their error.")
    played = play(state, made, episodes, seed, max_steps)
    summary: Json = {
        "model": str(folder.model),
        "episodes": episodes,
        "return": interval(played.returns)._asdict(),
        "mean_length": played.lengths.mean(),
        "episodes_cut": int(played.cut.sum()),
        "diverged": agent.diverged,
        "notes": [],
        "picture": None,
        "gif": None,
    }
    model = exact_model(made)
    mdp = model[0] if model else None
    if mdp and (objective := agent.objective()):
        actions = state.decide(None, state.values.reader.state_rows(mdp.n_states))[:, 0]
        if objective.has_regret:
            summary["regret"] = objective.policy_regret(actions)
        if mdp.state_names and mdp.n_states <= _LISTED_STATES:
            states = np.flatnonzero(mdp.acted_in).tolist()
            summary["policy"] = {mdp.state_name(each): mdp.action_name(actions[each]) for each in states}
    if figure := draw_policy(state, made, mdp):
        from gq_agent.reporting.plots import save

        try:
            target = folder.for_evaluation(logdir)
            summary["picture"] = str(save(figure, target / "policy.png"))
        except OSError as error:
            summary["notes"].append(f"No picture: {error}. Name a writable folder with --logdir.")
    if gif is not None:
        modes = [mode for mode in ("rgb_array", "ansi") if mode in made.metadata.get("render_modes", ())]
        if not modes:
            raise ValueError("The environment renders neither pictures nor text, so there is nothing to record")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        summary["gif"] = str(_record(state, make_env(source, **options, render_mode=modes[0]), seed, Path(gif)))
    made.close()
    return summary


def _record(state: AgentState, env: gym.Env, seed: int, path: Path) -> Path:
    from gymnasium.error import DependencyNotInstalled
    from matplotlib import font_manager
    from PIL import Image, ImageDraw, ImageFont

    frames: list = []
    try:
        play(
            state,
            env,
            1,
            seed,
            _TEXT_GIF_STEPS if env.render_mode == "ansi" else _GIF_STEPS,
            lambda: frames.append(env.render()),
        )
    except DependencyNotInstalled as error:
        raise ImportError(f"Recording needs the `render` extra: {error}") from error
    env.close()
    if env.render_mode == "ansi":
        font = ImageFont.truetype(font_manager.findfont("DejaVu Sans Mono"), 18)
        texts = [f"step {step}\n{text.rstrip()}" for step, text in enumerate(frames)]
        boxes = [ImageDraw.Draw(Image.new("L", (1, 1))).multiline_textbbox((10, 10), text, font) for text in texts]
        images = [Image.new("L", [int(side) + 10 for side in np.max(boxes, axis=0)[2:]], 255) for _ in texts]
        for image, text in zip(images, texts, strict=True):
            ImageDraw.Draw(image).multiline_text((10, 10), text, 0, font)
    else:
        images = [Image.fromarray(frame) for frame in frames]
    with replacing(path) as file:
        duration = max(1000 // env.metadata.get("render_fps", 30), 20)
        images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0)
    return path
