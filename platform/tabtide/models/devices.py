"""The choice of a torch device. A GPU that was asked for is used, or refused with the cause.

torch is imported only for a backbone that can use a GPU, so wrapped estimators never load it.
"""

import re
from collections.abc import Iterable

from tabtide.errors import TabtideError
from tabtide.models.backbone import Backbone


def can_use_gpu(backbone: Backbone) -> bool:
    """Whether a backbone can leave the CPU, which it declares by defining `to`."""
    return type(backbone).to is not Backbone.to


def choose_device(backbone: Backbone, requested: str | None = None) -> str:
    """The device on which a backbone is to train or predict.

    Args:
        backbone: The backbone, fitted or not.
        requested: "cpu", "cuda" or "cuda:N". By default, a GPU if one works and the backbone
            can use it, and otherwise the CPU.
    """
    if requested is None:
        return gpu_device(0) if can_use_gpu(backbone) and gpu_count() else "cpu"
    number = gpu_number(backbone, requested)
    if number is None:
        return "cpu"
    if number >= gpu_count():
        raise TabtideError(f"The device {str(requested)!r} cannot be used: {_why_no_gpu()}")
    return gpu_device(number)


def place(backbone: Backbone, requested: str | None = None) -> None:
    """Move a fitted backbone to its device. By default, a user's own model stays where it is."""
    if requested is not None or backbone.trainable:
        backbone.to(choose_device(backbone, requested))


def worker_device(backbone: Backbone, gpus: float) -> str:
    """The device for a backbone in a process to which a job gives `gpus` GPUs."""
    return choose_device(backbone, "cuda" if gpus and can_use_gpu(backbone) else "cpu")


def check_gpus(gpus: float, backbones: Iterable[Backbone]) -> None:
    """Refuse a job's `gpus` if the GPUs would be reserved and then stand idle."""
    if gpus > 1:
        raise TabtideError(
            f"gpus={gpus:g} is the number for each worker, and a worker uses one at most. "
            f"To train on several GPUs, give gpus=1 and workers={gpus:.0f}."
        )
    if gpus and not any(can_use_gpu(backbone) for backbone in backbones):
        raise TabtideError(f"gpus={gpus:g} would go unused: these backbones run on the CPU only.")


def gpu_number(backbone: Backbone, requested: str) -> int | None:
    """Which GPU a device's name asks for, or None for the CPU. The GPU need not be here."""
    name = str(requested)  # a torch.device serves as well as its name
    if name == "cpu":
        return None
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise TabtideError(f"The device must be 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    if not can_use_gpu(backbone):
        raise TabtideError(
            f"The device {name!r} cannot be used: this model's backbone, "
            f"{type(backbone).__name__}, runs on the CPU only."
        )
    return int(match[1] or 0)


def gpu_count() -> int:
    """The number of GPUs that work. torch also counts those whose driver is too old for it."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_device(number: int) -> str:
    """torch's name for one of this process's GPUs."""
    return f"cuda:{number}"


def _why_no_gpu() -> str:
    import torch

    if gpu_count():
        return f"this process sees {gpu_count()} GPUs, which are numbered from 0."
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA."
    if torch.cuda.device_count():
        return (
            f"a GPU is present, but CUDA {torch.version.cuda} does not start on it. "
            "The NVIDIA driver is probably older than this build of torch needs."
        )
    return "torch finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
