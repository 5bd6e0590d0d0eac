"""What a training loop needs to know of the workers that run it together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass
class DistributedContext:
    """A single worker, in this process. Under Ray Train, a subclass joins several workers."""

    rank: int = 0
    size: int = 1
    """The number of workers, which torch calls the world size."""
    device: str = "cpu"

    def all_reduce(self, tensors: list["torch.Tensor"]) -> None:
        """Replace each tensor, in place, with its sum over the workers."""

    def wants_checkpoint(self) -> bool:
        """Whether to checkpoint after this epoch. All workers must get the same answer."""
        return False

    def checkpoint(self, state: bytes, epoch: int, validation_loss: float) -> None:
        """Keep the loop's state after `epoch` epochs, and report it. Every worker calls this."""

    def restore(self) -> bytes | None:
        """The last checkpoint, if the loop is being run again after a failure."""
        return None
