"""What logged data showed, in a model's archive."""

import numpy as np
from gymnasium import spaces

from gq_agent.features.functions import FunctionReader
from gq_agent.features.packing import Arrays, prefixed, section
from gq_agent.spaces.actions import Actions
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json
from gq_agent.values import ValueFunction
from gq_agent.values.caution import Caution, CoverageReport, reader_for_logs
from gq_agent.values.value_function import Packed


def pack_caution(caution: Caution, arrays: Arrays) -> Json:
    """Its description. Its own arrays go into `arrays`."""
    tallies = []
    for number, tally in enumerate(caution.tallies):
        packed = tally.pack()
        arrays |= prefixed(packed.arrays, f"caution.{number}.")
        tallies.append({"kind": tally.kind, "description": packed.description})
    return {"tallies": tallies, "freedom": caution.freedom, "margin": caution.margin, "report": caution.report}


def unpack_caution(stored: Json, arrays: Arrays, values: ValueFunction, actions: Actions) -> Caution:
    reader = reader_for_logs(values.reader)
    space = spaces.Box(-np.inf, np.inf, (reader.width,)) if isinstance(reader, FunctionReader) else reader.space
    tallies = [
        ValueFunction.kinds[tally["kind"]].unpack(
            Packed(tally["description"], section(arrays, f"caution.{number}.")), space, actions, None
        )
        for number, tally in enumerate(stored["tallies"])
    ]
    checks.count("The number of logs", len(tallies))
    share, *rest = stored["report"]
    return Caution(
        tallies,
        checks.number("freedom", stored["freedom"], 1),
        checks.number("margin", stored["margin"], high=limits.STORED_NUMBER),
        CoverageReport(checks.number("share", share, high=1), *rest),
    )
