"""How good a saved policy is, and what it looks like."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent import checks
from gq_agent.agent import Agent
from gq_agent.environments.anatomy import Anatomy
from gq_agent.environments.lookup import make_env
from gq_agent.experiments.intervals import interval
from gq_agent.experiments.rollouts import play
from gq_agent.experiments.run_folder import RunFolder
from gq_agent.files import replacing
from gq_agent.training.logger import new_folder

_GIF_STEPS, _TEXT_GIF_STEPS = 500, 60
_LISTED_STATES = 50


def evaluate(
    run: str | os.PathLike[str],
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    gif: str | os.PathLike[str] | None = None,
    logdir: str | os.PathLike[str] | None = None,
    env_options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The greedy policy's return, for a run's folder or a model file.

    Where the state is a grid or has two dimensions, `policy.png` goes beside the model, or into a new
    folder under `logdir`. `gif` is where to record one episode.
    """
    from gq_agent.experiments.policy_map import draw_policy

    episodes, seed = checks.count("episodes", episodes, high=10**8), checks.count("seed", seed, 0)
    max_steps = checks.optional_count("max_steps", max_steps)
    folder = RunFolder.find(run, logdir or "logs")
    source, options = folder.env(env, env_options)
    if source is None:
        raise ValueError(f"{run} does not name its environment. Pass --env.")
    made = make_env(source, **options)
    agent = Agent.load(folder.model, made)
    played = play(agent, made, episodes, seed, max_steps)
    summary: dict[str, Any] = {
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
    mdp = Anatomy.of(made).mdp()
    if mdp and (objective := agent.objective()):
        actions = agent.brain.decide(None, agent.brain.readout.reader.state_rows(mdp.n_states))
        if agent.gamma < 1:
            summary["regret"] = objective.policy_regret(actions)
        if mdp.state_names and mdp.n_states <= _LISTED_STATES:
            states = np.flatnonzero(mdp.acted_in).tolist()
            summary["policy"] = {mdp.state_name(state): mdp.action_name(actions[state]) for state in states}
    if figure := draw_policy(agent, made, mdp):
        from gq_agent.experiments.plots import save

        try:
            target = folder.path if logdir is None else new_folder(logdir, f"evaluate_{folder.path.resolve().name}")
            summary["picture"] = str(save(figure, target / "policy.png"))
        except OSError as error:
            summary["notes"].append(f"No picture: {error}. Name a writable folder with --logdir.")
    if gif is not None:
        modes = [mode for mode in ("rgb_array", "ansi") if mode in made.metadata.get("render_modes", ())]
        if not modes:
            raise ValueError("The environment renders neither pictures nor text, so there is nothing to record")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        summary["gif"] = str(_record(agent, make_env(source, **options, render_mode=modes[0]), seed, Path(gif)))
    made.close()
    return summary


def _record(agent: Agent, env: Any, seed: int, path: Path) -> Path:
    from gymnasium.error import DependencyNotInstalled
    from matplotlib import font_manager
    from PIL import Image, ImageDraw, ImageFont

    frames: list[Any] = []
    try:
        play(
            agent,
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
