"""Machine code on disk. An entry's name is a digest of all that it was made from, so none can be stale."""

import contextlib
import functools
import logging
import platform
from pathlib import Path
from types import FunctionType

import numba
from llvmlite import binding
from numba.core import caching

import gq_agent
from gq_agent.compiler.pipeline import require
from gq_agent.support.aliases import Native
from gq_agent.support.fingerprint import OUR_PACKAGES, Fingerprint, is_ours, source_digest

require(caching.FunctionCache, "_index_key", "_load_overload")


@functools.cache
def _release() -> str:
    """Entries of another release, or of another version of this folder, are deleted."""
    return str(Fingerprint([gq_agent.__version__, source_digest([Path(__file__).parent])]))[:8]


class _CodeFingerprint(Fingerprint):
    """Follows our own functions too: through their closures, it meets every piece and constant of a kernel."""

    def _follows(self, module_name: str) -> bool:
        return module_name.partition(".")[0] in OUR_PACKAGES or super()._follows(module_name)

    def _add_object(self, value: object) -> None:
        if isinstance(value, FunctionType) and is_ours(value):
            self._add_function(value)
            self._add(vars(value))
        elif isinstance(value, type) and issubclass(value, tuple):
            self._add([getattr(value, "_fields", ()), getattr(value, "compiled_methods", {})])
        elif type(value).__module__ == "numba.core.extending":  # an intrinsic, which `_release` covers
            self._write(value.__name__)  # type: ignore[attr-defined]
        else:
            super()._add_object(value)


def entry_name(function: FunctionType, constants: object) -> str:
    """Two kinds of processor may share a folder."""
    host = platform.machine(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    options = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.BOUNDSCHECK
    return f"gq_{_release()}_{_CodeFingerprint([function, repr((constants, host, options))])}"


class DiskCache(caching.FunctionCache):
    """One file for each name, so that processes which compile at once share no index."""

    def __init__(self, name: str) -> None:
        def stand_in() -> None:
            """numba would drop an entry whenever its function's file is touched."""

        stand_in.__qualname__ = name
        super().__init__(stand_in)

    def _index_key(self, signature: Native, generator: Native) -> Native:
        return signature, generator.magic_tuple()

    def load_overload(self, signature: Native, context: Native) -> Native:
        # The base class first loads the whole compiler, which finished machine code does not need.
        try:
            found = self._load_overload(signature, context)
        except Exception:  # a damaged entry is a miss
            found = None
            with contextlib.suppress(OSError):
                self.flush()
        if found is None:
            logging.getLogger("gq_agent.compile").info("Compiling for these settings. Later runs skip this.")
        return found

    def save_overload(self, signature: Native, data: Native) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run some seconds, no more
            for path in Path(self.cache_path).glob("*.gq_*.nb[ic]"):
                if _release() not in path.name:
                    path.unlink()
            super().save_overload(signature, data)
