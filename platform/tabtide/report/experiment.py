"""The report of an output folder: which sections its results call for."""

from pathlib import Path

import pandas as pd

from tabtide.errors import TabtideError
from tabtide.experiments.output_folder import command_of, recorded_spec
from tabtide.experiments.results import read_results
from tabtide.report.decrement import decrement_sections, studies_absence
from tabtide.report.faults import fault_sections
from tabtide.report.page import Section, write_page
from tabtide.report.scores import score_sections
from tabtide.report.shift import shift_section
from tabtide.report.streams import stream_sections
from tabtide.report.sweep import SweepReport
from tabtide.report.tables import skipped_table

SCORED = {
    "ood_test": "The scores are for the target's test rows (ood_test).",
    "ood_validation": "The scores are for the target's validation rows (ood_validation).",
    "id_test": "The scores are for held-out source rows (id_test), which have no shift.",
}


def write_experiment_report(out: Path) -> Path:
    """Write `report.html` and the exported tables from the results of a run or a sweep."""
    spec = recorded_spec(out)
    if not spec or not (out / "results.csv").is_file():
        raise TabtideError(
            f"{out} is not a state folder, and has no results.csv or no spec.yaml: no run has "
            "finished there."
        )
    notes = [spec["description"], *spec["provenance"].get("notes", [])]
    if command_of(spec) == "sweep":
        return write_page(out, spec["title"], notes, SweepReport(out).sections())
    results = read_results(out)
    skipped = results["skipped"].notna()
    sections = _sections(out, results[~skipped])
    if skipped.any():
        table = skipped_table("Skipped", results[skipped])
        sections.append(Section("Skipped runs", "These have no scores.", [table]))
    return write_page(out, spec["title"], [*notes, SCORED[spec["split"]]], sections)


def _sections(out: Path, scored: pd.DataFrame) -> list[Section]:
    if scored.empty:
        return []
    sections = list(fault_sections(out, scored))
    if studies_absence(scored):
        sections += decrement_sections(out, scored)
        if scored["label"].nunique() == 1:  # the other sections compare methods
            return sections + stream_sections(out, scored[scored["after"] > 0])
    sections += score_sections(scored)
    sections += stream_sections(out, scored)
    return [*sections, shift_section(out, scored)]
