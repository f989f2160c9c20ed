"""An estimator's features may come from several rasters, whose stack it takes as it is."""

from collections.abc import Collection
from typing import Any

from tiler.models.adapting import Adapter
from tiler.models.inputs import Inputs


class EstimatorAdapter(Adapter):
    def ordered(self, names: Collection[Any]) -> list[Any]:
        """As the caller listed them, unless they are the columns that it was fitted on."""
        columns = list(getattr(self.model, "feature_names_in_", ()))
        return columns if set(columns) == set(names) else list(names)

    def checked(self, inputs: Inputs) -> Inputs:
        return inputs if self.request.takes_time else ()
