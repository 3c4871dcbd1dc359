"""A saved policy, as a file that runs without this library."""

from pathlib import Path

from gq_agent.agents.agent import Agent
from gq_agent.commands.run_folder import RunFolder
from gq_agent.support.aliases import PathLike


def export_run(run: PathLike, path: PathLike) -> Path:
    folder = RunFolder.find(run, "logs")
    agent, dataset = Agent.load(folder.model), folder.settings().get("dataset")
    if not isinstance(agent, Agent):
        raise ValueError(f"{run} holds state values, and no policy to export")
    if isinstance(dataset, str) and Path(dataset).resolve() == Path(path).resolve():
        raise ValueError(f"{path} is the log that this run learnt from. Choose another name.")
    return agent.export(path)
