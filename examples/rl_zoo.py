"""RL Zoo's `train` and `enjoy`, with Greedy-GQ as `--algo gq`.

python examples/rl_zoo.py train --algo gq --env MountainCar-v0 --conf-file examples/rl_zoo.yml
python examples/rl_zoo.py enjoy --algo gq --env MountainCar-v0 --folder logs --no-render
"""

import sys

import rl_zoo3
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from gq_agent import GreedyGQAgent


class ZooAgent(GreedyGQAgent):
    def __init__(self, policy=None, **settings):  # the Zoo names a network, which a linear agent does not have
        super().__init__(**settings)


if __name__ == "__main__":
    rl_zoo3.ALGOS["gq"] = ZooAgent
    {"train": train, "enjoy": enjoy}[sys.argv.pop(1)]()
