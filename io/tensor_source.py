"""Opening a torch tensor, as the ndarray that shares its memory."""

from typing import Any

from tiler.errors import SourceError
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.variables import open_plain


def open_tensor(tensor: Any, options: OpenOptions) -> Raster:
    options.refuse_variable("the tensor")
    try:
        array = tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise SourceError(
            f"NumPy cannot read the {tensor.dtype} tensor on {tensor.device}: {str(error).rstrip('.')}. "
            "Pass a dense one on the CPU, such as tensor.cpu().float()."
        ) from error
    return open_plain("the tensor", array, options, bands_last=False, origin=array)  # torch's custom is bands first
