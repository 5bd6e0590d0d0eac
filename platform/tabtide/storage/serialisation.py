"""Nested dicts, lists, numbers and arrays as safetensors bytes, so that loading never unpickles.

Such a nested value is called a tree. Torch is imported only for a tree that holds tensors.
"""

import json
import sys
from typing import Any

import numpy as np
import safetensors
from safetensors import numpy as numpy_format

_OUTLINE = "outline"


def pack(tree: Any) -> bytes:
    """Serialise a tree: each array under a number, and the rest as JSON in one more array."""
    torch = sys.modules.get("torch")
    arrays: dict[str, np.ndarray] = {}
    tensors: dict[str, Any] = {}

    def outline(node: Any) -> Any:
        name = str(len(arrays) + len(tensors))
        if isinstance(node, np.ndarray):
            arrays[name] = np.array(node, order="C")
            return {"array": name}
        if torch and isinstance(node, torch.Tensor):
            tensors[name] = node.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(node, dict):
            return {"dict": [[outline(key), outline(value)] for key, value in node.items()]}
        if isinstance(node, tuple):
            return {"tuple": [outline(value) for value in node]}
        if isinstance(node, list):
            return [outline(value) for value in node]
        return node.item() if isinstance(node, np.generic) else node

    text = json.dumps(outline(tree))
    arrays[_OUTLINE] = np.frombuffer(bytearray(text.encode()), dtype=np.uint8)
    if not (torch and tensors):
        return numpy_format.save(arrays)

    from safetensors import torch as torch_format

    for name, array in arrays.items():
        tensors[name] = torch.from_numpy(array)
    return torch_format.save(tensors)


def unpack(content: bytes) -> Any:
    """Rebuild the tree that `pack` serialised."""
    text = dict(safetensors.deserialize(content))[_OUTLINE]["data"]
    stored: Any
    if b'{"tensor":' in text:
        from safetensors import torch as torch_format

        stored = torch_format.load(content)
    else:
        stored = numpy_format.load(content)

    def build(node: Any) -> Any:
        match node:
            case {"array": name}:
                return np.asarray(stored[name]).copy()
            case {"tensor": name}:
                return stored[name].clone()
            case {"dict": pairs}:
                return {build(key): build(value) for key, value in pairs}
            case {"tuple": values}:
                return tuple(map(build, values))
            case list():
                return list(map(build, node))
        return node

    return build(json.loads(text))
