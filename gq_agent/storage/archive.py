"""The container: `model.json` and `.npy` arrays in a zip. Nothing in it is ever executed."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from gq_agent.features.packing import Arrays
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json
from gq_agent.support.files import replacing

FORMAT, VERSION = "gq-agent model", 4
_DOCUMENT = "model.json"

type Location = str | os.PathLike[str] | IO[bytes]


def write_archive(location: Location, document: Json, arrays: Arrays) -> None:
    checks.within_limit("bytes in a model", sum(array.nbytes for array in arrays.values()), limits.MODEL_BYTES)
    opened: contextlib.AbstractContextManager = contextlib.nullcontext(location)
    if isinstance(location, str | os.PathLike):
        path = Path(location).expanduser()
        opened = replacing(path if path.suffix else path.with_name(path.name + ".zip"))
    with opened as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        archive.writestr(
            _DOCUMENT, json.dumps({"format": FORMAT, "version": VERSION, **document, "arrays": list(arrays)}, indent=1)
        )
        for name, array in arrays.items():
            # Learnt weights do not compress, but trees and a table that is mostly untouched do.
            repeats = array.dtype.kind == "i" or 4 * np.count_nonzero(array) < array.size
            archive.compression = zipfile.ZIP_DEFLATED if repeats else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextlib.contextmanager
def damage_reported(location: Location) -> Iterator[None]:
    """A damaged file can fail in any way; say that it is the file."""
    try:
        yield
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{location} is damaged, or is not a gq-agent model: {reason}") from error


def read_archive(location: Location) -> tuple[Json, Arrays]:
    opened: contextlib.AbstractContextManager = contextlib.nullcontext(location)
    if isinstance(location, str | os.PathLike):
        path = Path(location).expanduser()
        with_suffix = path.with_name(path.name + ".zip")
        opened = (with_suffix if not path.is_file() and with_suffix.is_file() else path).open("rb")
    with opened as file:
        with damage_reported(location):
            archive = zipfile.ZipFile(file)
            checks.within_limit("bytes of settings", archive.getinfo(_DOCUMENT).file_size, limits.MODEL_JSON_BYTES)
            checks.within_limit(
                "bytes unpacked", sum(entry.file_size for entry in archive.infolist()), limits.MODEL_BYTES
            )
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] != FORMAT:
                raise ValueError(f"its format is {checks.brief(document['format'])}")
            version = checks.count("version", document["version"])
        if version > VERSION:
            raise ValueError(
                f"{location} has format version {version}, newer than this release's {VERSION}. Upgrade gq-agent."
            )
        with damage_reported(location):
            names = dict.fromkeys(document["arrays"])  # listed, so that none can go missing unnoticed
            return document, {name: _read_array(archive, f"{name}.npy") for name in names}


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1) or array.dtype.kind not in "biuf":  # reading to the end verifies the checksum
            raise ValueError(f"{name} is not a plain array of numbers")
    return array
