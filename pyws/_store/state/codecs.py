"""The one table of the classes that `ws.state` holds without pickle. A file can have these built, and no others."""

import numpy as np

from pyws._store.state import arrays, labelled, numeric, standard, tables
from pyws._store.state.codec import Codec

CODECS: dict[str, Codec] = standard.CODECS | arrays.CODECS | numeric.CODECS | tables.CODECS | labelled.CODECS


def name_of(value: object) -> str | None:
    """By its class's name and package, so that nothing is imported. A subclass may hold more, and so has none."""
    kind = np.dtype if isinstance(value, np.dtype) else type(value)
    codec = CODECS.get(kind.__name__)
    return kind.__name__ if codec and codec.package == kind.__module__.partition(".")[0] else None
