"""A new xarray.DataArray in memory."""

import math
from typing import Any

import numpy as np

from tiler.extras import import_extra
from tiler.io.array_sink import MemorySink
from tiler.io.labelling import VALID, VALID_ATTRIBUTES, Labelling
from tiler.io.protocols import OutputSpec


class DataArraySink(MemorySink):
    def __init__(self, spec: OutputSpec, source_dimensions: tuple[str, ...]) -> None:
        """Channels come last if the source's bands did. Else they come before the rows, as rioxarray needs."""
        self._labelling = labelling = Labelling(spec)
        self._variables = labelling.variables()
        stored = (variable.coordinate.values for variable in self._variables.values())
        super().__init__(spec, sum(math.prod(values.shape) * values.dtype.itemsize for values in stored))
        has_bands_last = source_dimensions[-1] not in labelling.plane_dimensions
        self._band_axis = len(spec.further_axes) + 2 * has_bands_last

    def commit(self) -> Any:
        labelling = self._labelling
        coordinates = {
            name: (dimensions, coordinate.read(), coordinate.attributes)
            for name, (dimensions, coordinate) in self._variables.items()
        }
        if self._missing is not None:
            missing = self._missing[..., 0] if len(self._spec.shape) > 2 else self._missing
            coordinates[VALID] = (labelling.plane_dimensions, ~missing, VALID_ATTRIBUTES)
        result = import_extra("xarray", "xarray").DataArray(
            np.asarray(self._array),
            coords=coordinates,
            dims=labelling.dimensions(len(labelling.plane_dimensions)),
            name=self._spec.name,
            attrs=labelling.attributes(),
        )
        return result.transpose(*labelling.dimensions(self._band_axis))
