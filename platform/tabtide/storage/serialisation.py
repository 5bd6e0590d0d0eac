"""Nested dicts, lists, numbers and arrays as safetensors bytes, so that loading never unpickles."""

import json
from typing import Any

import numpy as np
import safetensors.torch
import torch

_OUTLINE = "outline"


def pack(tree: Any) -> bytes:
    """Serialise a tree: its arrays as tensors, and the rest as JSON in one more tensor."""
    tensors: dict[str, torch.Tensor] = {}

    def outline(node: Any) -> Any:
        if isinstance(node, np.ndarray | torch.Tensor):
            name = str(len(tensors))
            if isinstance(node, np.ndarray):
                tensors[name] = torch.from_numpy(node.copy())
                return {"array": name}
            tensors[name] = node.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(node, dict):
            return {"dict": [[key, outline(value)] for key, value in node.items()]}
        if isinstance(node, tuple):
            return {"tuple": [outline(value) for value in node]}
        if isinstance(node, list):
            return [outline(value) for value in node]
        return node.item() if isinstance(node, np.generic) else node

    text = json.dumps(outline(tree))
    tensors[_OUTLINE] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def unpack(content: bytes) -> Any:
    """Rebuild the tree that `pack` serialised."""
    tensors = safetensors.torch.load(content)

    def build(node: Any) -> Any:
        match node:
            case {"array": name}:
                return tensors[name].numpy().copy()
            case {"tensor": name}:
                return tensors[name].clone()
            case {"dict": pairs}:
                return {key: build(value) for key, value in pairs}
            case {"tuple": values}:
                return tuple(map(build, values))
            case list():
                return list(map(build, node))
        return node

    return build(json.loads(tensors[_OUTLINE].numpy().tobytes()))
