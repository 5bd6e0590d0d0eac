"""The HTML report and its charts."""

from pathlib import Path

from tabtide.errors import TabtideError
from tabtide.experiments.output_folder import command_of, recorded_spec
from tabtide.experiments.results import read_results
from tabtide.report.decrement import decrement_sections, studies_absence
from tabtide.report.page import Section, write_page
from tabtide.report.scores import score_sections
from tabtide.report.shift import shift_section
from tabtide.report.streams import stream_sections
from tabtide.report.sweep import SweepReport
from tabtide.report.tables import Table

SCORED = {
    "ood_test": "The scores are for the target's test rows (ood_test).",
    "ood_validation": "The scores are for the target's validation rows (ood_validation).",
    "id_test": "The scores are for held-out source rows (id_test), which have no shift.",
}


def write_report(out: Path) -> Path:
    """Write `report.html` and the exported tables from an output folder's results."""
    if not (out / "results.csv").is_file() or not (spec := recorded_spec(out)):
        raise TabtideError(f"{out} has no results.csv or no spec.yaml: no run has finished there.")
    notes = [spec["description"], *spec["provenance"].get("notes", [])]
    if command_of(spec) == "sweep":
        return write_page(out, spec["title"], notes, SweepReport(out).sections())
    results = read_results(out)
    scored, sections = results[results["skipped"].isna()], []
    if studies_absence(scored):
        sections += decrement_sections(out, scored)
    if sections and scored["label"].nunique() == 1:  # the other sections compare methods
        sections += stream_sections(out, scored[scored["after"] > 0])
    elif len(scored):
        sections += [*score_sections(scored), *stream_sections(out, scored)]
        sections.append(shift_section(out, scored))
    columns = ["task", "backbone_label", "label", "skipped"]
    if skipped := results[columns].dropna().drop_duplicates().to_numpy().tolist():
        table = Table("Skipped", ["task", "backbone", "method", "reason"], skipped)
        sections.append(Section("Skipped runs", "These have no scores.", [table]))
    return write_page(out, spec["title"], [*notes, SCORED[spec["split"]]], sections)
