from dataclasses import dataclass, field

from tabtide.models.distributed import DistributedContext


@dataclass
class Keeper(DistributedContext):
    """Keeps every checkpoint, and starts from the last one that it is given."""

    kept: list = field(default_factory=list)

    def wants_checkpoint(self):
        return True

    def checkpoint(self, state, epoch, validation_loss):
        self.kept.append(state)

    def restore(self):
        return self.kept[-1] if self.kept else None
