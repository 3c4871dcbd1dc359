"""`python train.py --env MDP3` is `gq-agent train --env MDP3`."""

import sys

from gq_agent.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
