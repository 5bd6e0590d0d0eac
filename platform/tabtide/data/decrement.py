"""The feature-decrement protocol: which columns an experiment removes, and from which row on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from tabtide.arguments import LISTED
from tabtide.data.source import Source
from tabtide.errors import TabtideError, unknown

Fraction = Annotated[float, Field(ge=0, lt=1)]
Pick = Literal["random", "least", "most", "each", "named"]
MAX_RANKING_ROWS = 50_000
ALL_COLUMNS = "all columns"


class Removal(NamedTuple):
    """How one run's columns are removed. The default is what a plain number in a spec means."""

    pick: Pick = "random"
    draw: int = 0
    columns: Sequence[str] = ()
    """The columns, unless they are drawn at random."""
    after: float = 0
    """The share of the stream that arrives whole."""

    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}

    def describe(self, share: float, lacking: Sequence[str] = ()) -> str:
        """The removal in words that no seed changes, with the columns that the table lacks."""
        if lacking:
            never = f"without {', '.join(lacking)}"
            return f"{never}, and {self.describe(share)}" if share else never
        if not share:
            return ALL_COLUMNS
        what = {
            "random": f"{100 * share:g}% absent",
            "each": "each column absent in turn",
            "named": f"{', '.join(self.columns)} absent",
        }.get(self.pick, f"the {self.pick} important {100 * share:g}% absent")
        return f"{what} after {100 * self.after:g}% of the stream" if self.after else what

    def choose(self, names: Sequence[str], share: float, seed: int) -> list[str]:
        """The columns to remove. They depend on no model, and a larger share only adds to them."""
        if self.pick != "random":
            return list(self.columns)
        rng = np.random.default_rng([seed, self.draw] if self.draw else seed)
        return _first(rng.permutation(names).tolist(), share)


class Decrement(BaseModel, extra="forbid"):
    """An entry of a spec's `decrements`: a `share` of the columns, `each` in turn, or `columns`."""

    share: Annotated[list[Fraction], LISTED] = []
    order: Literal["random", "least", "most"] = "random"
    """Which go first: columns at random, or the least or the most important."""
    draws: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Random subsets for each share and seed."""
    each: bool = False
    columns: Annotated[list[Annotated[str, Field(coerce_numbers_to_str=True)]], LISTED] = []
    after: Fraction = 0

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.share) + self.each + bool(self.columns) != 1:
            raise TabtideError("Give exactly one of `share`, `each` and `columns`.")
        if self.order != "random" and not self.share:
            raise TabtideError("`order` needs a `share`.")
        if self.draws > 1 and (self.order != "random" or not self.share):
            raise TabtideError("`draws` needs a `share` in random order.")
        return self

    def removals(self, source: Callable[[], Source]) -> Iterator[tuple[float, Removal]]:
        """Each run's share and removal. Random ones never ask for the source, which is costly."""
        if self.share and self.order == "random":
            for share in self.share:
                for draw in range(self.draws):
                    yield share, Removal(draw=draw, after=self.after) if share else Removal()
        elif self.share:
            scores = importance(source())
            ranked = sorted(scores, key=scores.__getitem__)
            ranked = ranked if self.order == "least" else ranked[::-1]
            for share in self.share:
                yield share, Removal(self.order, columns=_first(ranked, share), after=self.after)
        else:
            names = source().schema.names
            pick: Pick = "each" if self.each else "named"
            subsets = [[name] for name in names] if self.each else [sorted(set(self.columns))]
            for chosen in subsets:
                _check(chosen, names)
                share = round(len(chosen) / len(names), 4)
                yield share, Removal(pick, columns=chosen, after=self.after)


def importance(source: Source) -> dict[str, float]:
    """The share of the target's variance that each column explains alone, on training rows."""
    rows, labels = source.train.sample(MAX_RANKING_ROWS)
    schema = source.schema
    y = np.eye(source.target.outputs)[labels] if source.target.classes else labels[:, None]
    y = y - y.mean(axis=0)
    scores = {}
    for i, name in enumerate(schema.names):
        x = rows.dense[:, schema.owners[schema.layout.origins] == i].astype(float)
        x -= x.mean(axis=0)
        weights, _, rank, _ = np.linalg.lstsq(x, y)
        unexplained = ((y - x @ weights) ** 2).sum() / (y**2).sum()
        # Adjusted for the number of levels, or a category would gain from merely having many.
        scores[name] = float(1 - unexplained * (len(y) - 1) / max(len(y) - 1 - rank, 1))
    return scores


def _first(names: list[str], share: float) -> list[str]:
    """That share of the names, rounded, but at least one and never all."""
    count = max(round(share * len(names)), 1) if share else 0
    return names[: min(count, len(names) - 1)]


def _check(chosen: list[str], names: list[str]) -> None:
    for name in chosen:
        if name not in names:
            raise unknown("column to remove", name, names)
    if len(chosen) == len(names):
        raise TabtideError("A decrement must leave at least one column.")
