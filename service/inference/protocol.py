"""Open Inference Protocol messages, with the binary tensors that Triton's clients send by default."""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.jit import Array
from flowsight.service.json_limits import require_few_parts

LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_BATCH = 4096
_MOST_NUMBERS = 2600 * MAX_BATCH
DATATYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code) for name, code in (("UINT8", "u1"), ("UINT16", "<u2"), ("FP32", "<f4"))
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}


class Tensor(NamedTuple):
    """A declared input or output. Every one has a leading batch axis, which ``shape`` leaves out."""

    name: str
    datatype: str
    shape: tuple[int, ...]

    def metadata(self) -> dict[str, Any]:
        return {"name": self.name, "datatype": self.datatype, "shape": [-1, *self.shape]}


def write_message(
    header: dict[str, Any], key: str, tensors: Mapping[str, Array], binary: Collection[str]
) -> tuple[bytes, dict[str, str]]:
    """The body and its HTTP headers. ``key`` is "inputs" or "outputs"."""
    described = [
        {"name": name, "datatype": _NAMES[array.dtype], "shape": array.shape}
        | (
            {"parameters": {"binary_data_size": array.nbytes}}
            if name in binary
            else {"data": array.ravel().tolist()}
        )
        for name, array in tensors.items()
    ]
    text = json.dumps(header | {key: described}).encode()
    if not (raw := [array.tobytes() for name, array in tensors.items() if name in binary]):
        return text, {"Content-Type": "application/json"}
    return b"".join([text, *raw]), {"Content-Type": "application/octet-stream", LENGTH_HEADER: str(len(text))}


def _from_json(data: Any, dtype: np.dtype[Any]) -> Array:
    cells = np.array(data, object)  # left to choose, NumPy would give each cell the room of the longest text
    if not set(map(type, cells.ravel())) <= {int, float}:
        raise ValueError("its data must be numbers")
    values = cells.astype(np.float64)
    with np.errstate(all="ignore"):
        array = values.astype(dtype)
    if dtype.kind == "u" and not np.array_equal(array, values):
        raise ValueError(f"its data must be whole numbers that fit {_NAMES[dtype]}")
    return array


def read_message(
    body: bytes, length: str | None, key: str, declared: Collection[Tensor]
) -> tuple[dict[str, Any], list[Array]]:
    """The header, and the declared tensors in their declared order. Raises InputError for anything else."""
    place, expected, found = "the message", {tensor.name: tensor for tensor in declared}, {}
    try:
        at = len(body) if length is None else int(length)
        require_few_parts(text := body[: max(at, 0)], _MOST_NUMBERS)
        header = json.loads(text)
        for described in header[key]:
            name, shape = described["name"], described["shape"]
            place = f"the tensor {name!r}"
            if name not in expected or name in found:
                raise ValueError(f"the {key} are {', '.join(expected)}, once each")
            tensor, dtype = expected[name], DATATYPES[expected[name].datatype]
            if (
                described["datatype"] != tensor.datatype
                or tuple(shape[1:]) != tensor.shape
                or not shape[0] > 0
            ):
                raise ValueError(
                    f"it must be {tensor.datatype} of shape {[-1, *tensor.shape]}, and not empty"
                )
            if shape[0] > MAX_BATCH:
                raise LimitError(f"a request holds at most {MAX_BATCH} frames")
            if (size := (described.get("parameters") or {}).get("binary_data_size")) is None:
                array = _from_json(described["data"], dtype)
            else:
                array, at = np.frombuffer(bytearray(body[at : at + size]), dtype), at + size
            if array.size != math.prod(shape) or not (dtype.kind == "u" or np.isfinite(array).all()):
                raise ValueError(f"it must hold {math.prod(shape)} finite numbers")
            found[name] = array.reshape(shape)
        place = "the message"
        if len({len(found[name]) for name in expected}) > 1:
            raise ValueError("its tensors must agree in their first dimension")
        return header, [found[name] for name in expected]
    except LookupError as error:
        raise InputError(f"{place} lacks {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{place} is not valid: {error}") from error
