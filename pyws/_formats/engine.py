"""The xarray engine. xarray imports every engine to open any file, so this module imports little."""

import os
from collections.abc import Iterable
from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint


class Engine(BackendEntrypoint):  # type: ignore[misc]
    """Opens a pyws file lazily.

    `xarray.open_dataset` passes on two arguments. `version` is a number or a tag from `pyws.history`, or a negative
    count from the end. `group` is a path in `state`, or a prefix of the arrays' names.
    """

    description = "Open pyws stores and checkpoints"

    def guess_can_open(self, filename_or_obj: object) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.fsdecode(filename_or_obj).lower().endswith(".pyws")  # type: ignore[arg-type]

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: int | str | None = None,
        group: str | None = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        concat_characters: Any = True,
        use_cftime: Any = None,
    ) -> Dataset:
        from pyws._formats.datasets import open_dataset

        decoding = {
            "mask_and_scale": mask_and_scale,
            "decode_times": decode_times,
            "decode_timedelta": decode_timedelta,
            "decode_coords": decode_coords,
            "concat_characters": concat_characters,
            "use_cftime": use_cftime,
        }
        dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
        return open_dataset(os.path.expanduser(filename_or_obj), version, (group or "").strip("/"), dropped, decoding)
