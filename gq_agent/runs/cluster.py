"""Sending batches of trials to other processes, and to a Dask cluster."""

import annotationlib
import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType

import cloudpickle

from gq_agent.runs.library import library_digest
from gq_agent.runs.trials import Batch, Outcome, all_failed, run_batch
from gq_agent.support.annotations import with_readable_annotations

_PATIENCE = 15  # seconds, for the scheduler and then for a first worker


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if isinstance(value, annotationlib.ForwardRef):  # it holds all the globals of its module
            return annotationlib.ForwardRef, (value.__forward_arg__,)
        return super().reducer_override(with_readable_annotations(value) if isinstance(value, FunctionType) else value)


def _run_if_same_library(library: str, batch: bytes) -> Outcome:
    if library != library_digest():
        raise ImportError("its gq-agent differs from this one")
    return run_batch(pickle.loads(batch))


def packed(batch: Batch) -> functools.partial[Outcome]:
    """A call that runs the batch anywhere. The user's code travels in it, so no worker uses a stale copy."""
    names = {name for job, _ in batch for name in job.users_modules} - {"__main__"}
    with contextlib.ExitStack() as undo:
        for module in [sys.modules[name] for name in names if name in sys.modules]:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled = io.BytesIO()
        _Pickler(pickled).dump(batch)
        return functools.partial(_run_if_same_library, library_digest(), pickled.getvalue())


def on_cluster(batches: list[Batch], scheduler: str) -> Iterator[Outcome]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise ImportError("--scheduler needs the `cluster` extra") from error

    def run(call: bytes) -> bytes:
        """Bytes both ways, from a function that travels whole, so that the scheduler needs no gq-agent."""
        return pickle.dumps(pickle.loads(call)())

    with Client(scheduler, set_as_default=False, timeout=_PATIENCE) as client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise OSError(f"The scheduler at {scheduler} has no workers. Start one: dask worker {scheduler}") from None
        waiting = {client.submit(run, pickle.dumps(packed(batch)), pure=False): batch for batch in batches}
        for future in as_completed(list(waiting), loop=client.loop):
            batch = waiting.pop(future)
            try:
                yield pickle.loads(future.result())
            except KilledWorker as error:
                yield all_failed(batch, error)
            except (ImportError, AttributeError) as error:
                raise ImportError(f"A Dask worker was refused: {error}. Install the same gq-agent on each.") from None
            future.release()
