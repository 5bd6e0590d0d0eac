"""The outcomes that a sweep has so far. Run again, it takes the same steps and finds them here."""

from collections.abc import Sequence
from pathlib import Path

from tabtide import storage
from tabtide.experiments.sweeps.stage import Outcome, Pack, Stage


class Journal:
    """Outcomes by key, with a file for each pack. An error is not stored, so it is tried again."""

    def __init__(self, folder: Path, stages: Sequence[Stage]) -> None:
        self.folder, self.stages = folder, stages
        self.outcomes: dict[str, Outcome] = {}
        for path in folder.glob("[!.]*.json"):
            record = storage.read_json(path)
            storage.check_format(record["format"], path)
            self.outcomes |= record["outcomes"]

    def record(self, pack: Pack, outcomes: list[Outcome]) -> None:
        """Keep the outcomes of a pack's runs."""
        keys = [self.stages[pack.stage].key(run, pack.rows) for run in pack.runs]
        new = dict(zip(keys, outcomes, strict=True))
        self.outcomes |= new
        if lasting := {key: outcome for key, outcome in new.items() if "error" not in outcome}:
            record = {"format": storage.FORMAT, "outcomes": lasting}
            storage.write_json(self.folder / f"{storage.digest(list(lasting))}.json", record)
