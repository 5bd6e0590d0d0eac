"""The report of a sweep: how it chose, its tables, and its charts."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from tabtide.errors import listing
from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.results import method_column, read_results
from tabtide.experiments.sweeps.results import TEST
from tabtide.report import sweep_charts as charts
from tabtide.report.page import Section
from tabtide.report.sweep_charts import format_value
from tabtide.report.tables import (
    METRIC_NAMES,
    Table,
    cell_table,
    in_units,
    mean_cells,
    skipped_table,
)
from tabtide.storage import parse_yaml

BEST_TRIALS = 10
MAX_TABLE_ROWS = 60
SELECTIONS = {
    "target_validation": "on the labelled validation rows of the target",
    "label_free": "without labels, as expected under the unadapted model's probabilities",
    "simulated": "on shifts simulated from the source's validation rows",
    "source_validation": "on the source's validation rows",
}


class SweepReport:
    """What a sweep left in its folder."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.results = read_results(out)
        self.spec = parse_yaml((out / "spec.yaml").read_bytes(), out / "spec.yaml")
        self.metric = self.spec["metric"]
        classified = self.results["macro_f1"].notna().any()
        usual = ["balanced_accuracy", "macro_f1"] if classified else ["nrmse", "mae"]
        self.metrics = list(dict.fromkeys([self.metric, *usual]))
        # A stopped trial was scored on a part of the stream, and cannot be compared with these.
        self.finished = self.results.query("status == 'finished'").dropna(subset=self.metric)
        self.skipped = self.results.query("status != 'failed'").dropna(subset="skipped")
        self.settings = [method_column(name) for name in self.spec["space"]]
        if self.results["label"].nunique() > 1:
            self.settings.insert(0, "label")

    def summary(self) -> str:
        """How the trials ended, what they left out, and on which rows they were scored."""
        counts = self.results.drop_duplicates("trial")["status"].value_counts()
        ended = "Trials: " + ", ".join(f"{count} {status}" for status, count in counts.items())
        if len(self.skipped):
            ended += (
                f". The scores leave out skipped runs: {len(self.skipped)} of {len(self.results)}"
            )
        for name, axis in self.spec["space"].items():
            if axis["when"] and self.results[method_column(name)].isna().all():
                ended += f". No trial met the `when` of {name}"
        split, select = self.spec["split"], self.spec["select"]
        if select == "none":
            rows = (
                "the target's validation rows" if split == "ood_validation" else "the test stream"
            )
            return (
                f"{ended}. This is a sensitivity study: every trial was scored on {rows} "
                f"({split}), so the best score here overstates what tuning would gain."
            )
        return (
            f"{ended}. Trials were compared by {METRIC_NAMES[self.metric]} {SELECTIONS[select]}. "
            f"Only the winner and the defaults were scored on the test stream ({split})."
        )

    def tables(self) -> list[Table]:
        """The trials' scores, the reasons for failures and skips, and the winner's test."""
        tables = [self._scores_table()] if len(self.finished) else []
        failed = self.results.query("status == 'failed'")
        reasons = failed["error"].fillna(failed["skipped"])
        rows = []
        for reason, trials in failed.groupby(reasons, sort=False)["trial"]:
            rows.append([listing(trials.unique().tolist()), str(reason)])
        if rows:
            tables.append(Table("Failed trials", ["trials", "reason"], rows[:MAX_TABLE_ROWS]))
        if len(self.skipped):
            tables.append(skipped_table("Skipped runs", self.skipped))
        if (self.out / TEST).exists():
            tables.append(self._test_table())
        return tables

    def sections(self) -> list[Section]:
        """The page's sections."""
        seeds = self.results["seed"].nunique()
        spread = f"mean ± standard error over {seeds} seeds" if seeds > 1 else "one seed"
        results = Section("Results", f"{self.summary()} Scores: {spread}.", self.tables())
        varied = [name for name in self.settings if self._trials[name].nunique() > 1]
        if not varied:
            return [results]
        alone = self.spec["search"] == "one_at_a_time"
        others = "at their defaults" if alone else "as they came in the finished trials"
        curves = [charts.curve(self._varying(name), name, self.metrics) for name in varied]
        shares = charts.importances(self._trials, varied, self.metric)
        ranked = list(shares.index)
        by = METRIC_NAMES[self.metric]
        return [
            results,
            Section("Each setting", f"With the other settings {others}; {spread}.", curves),
            Section(
                "Importance",
                f"Each setting's share of the variation in {by}, by permuting it in a random "
                "forest of the finished trials.",
                [charts.importance_chart(shares)] if shares.any() else [],
            ),
            Section(
                "Pairs of settings",
                f"The mean {by} of the trials in each cell, the most important pairs first.",
                [] if alone else charts.heat_maps(self._trials, ranked, self.metric),
                folded=True,
            ),
            Section(
                "All settings",
                "Each line is a finished trial. Drag along an axis to pick trials out.",
                [charts.parallel_coordinates(self._trials, varied, self.metric)],
            ),
        ]

    @cached_property
    def _trials(self) -> pd.DataFrame:
        """Each finished trial's settings and mean score, the best first."""
        trials = self.finished.drop_duplicates("trial").set_index("trial")[self.settings]
        means = in_units(self.finished.groupby("trial")[self.metric].mean(), self.metric)
        rising = self.metric in LOWER_IS_BETTER
        return trials.join(means).sort_values(self.metric, ascending=rising, kind="stable")

    def _varying(self, name: str) -> pd.DataFrame:
        """The runs that show a setting's effect."""
        runs = self.finished.dropna(subset=name)
        alone = "varied" in runs and runs["varied"].eq(name).any()
        return runs[runs["varied"] == name] if alone else runs

    def _scores_table(self) -> Table:
        """A small study in full, and else the best trials."""
        search = self.spec["search"]
        is_study = self.spec["select"] == "none" and search in ("grid", "one_at_a_time")
        if not is_study or self.finished["trial"].nunique() > MAX_TABLE_ROWS:
            return self._best_trials_table()
        if search == "grid" and len(self.settings) > 1:
            return self._grid_table()
        return self._list_table()

    def _best_trials_table(self) -> Table:
        best = self._trials.index[:BEST_TRIALS]
        runs = self.finished.set_index("trial").loc[best].reset_index()
        names = runs["trial"].astype(str) + ": " + _describe_settings(runs, self.settings)
        return cell_table("Best trials", "trial", self._cells(runs.assign(row=names)))

    def _grid_table(self) -> Table:
        """The last setting's values across, and the combinations of the others down."""
        *first, last = self.settings
        runs = self.finished.assign(row=_describe_settings(self.finished, first))
        columns: dict[str, pd.Series] = {}
        for value, part in runs.groupby(_describe_settings(runs, [last]), sort=False):
            for metric, cells in self._cells(part).items():
                columns[f"{value} {metric}"] = cells
        return cell_table("All trials", "settings", columns)

    def _list_table(self) -> Table:
        """A row for each trial, named by the setting that it varies."""
        runs = self.finished
        names = _describe_settings(runs, self.settings)
        if "varied" in runs:
            for name in self.settings:
                shown = [each for each in self.settings if each in ("label", name)]
                names = names.mask(runs["varied"] == name, _describe_settings(runs, shown))
        return cell_table("All trials", "setting", self._cells(runs.assign(row=names)))

    def _test_table(self) -> Table:
        runs = read_results(self.out, TEST)
        rows = runs["role"] + " (trial " + runs["trial"].astype(str) + ")"
        if runs["task"].nunique() > 1:
            by_task = runs.assign(row=runs["task"] + ": " + rows).sort_values("task", kind="stable")
            runs = pd.concat([runs.assign(row="mean: " + rows), by_task])
        else:
            runs = runs.assign(row=rows)
        cells = {name: column.map(str) for name, column in self._cells(runs).items()}
        for place, error in runs.groupby("row")["error"].first().dropna().items():
            cells.setdefault("error", pd.Series(dtype=object))[place] = error
        return cell_table("On the test stream", "settings", cells)

    def _cells(self, runs: pd.DataFrame) -> dict[str, pd.Series]:
        return {METRIC_NAMES[metric]: mean_cells(runs, "row", metric) for metric in self.metrics}


def _describe_settings(runs: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Each run's values of some settings, in words."""

    names = []
    for row in runs[settings].to_dict("records"):
        given = [key for key in settings if pd.notna(row[key])]
        names.append(", ".join(f"{key}={format_value(row[key])}" for key in given))
    return pd.Series(names, runs.index)
