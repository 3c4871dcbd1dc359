"""Greedy-GQ: off-policy control that stays stable with linear features, for Gymnasium.

The public names are listed in `__init__.pyi`. Each is loaded at its first use, so that `gq-agent --help` waits for
neither numba nor Gymnasium.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
