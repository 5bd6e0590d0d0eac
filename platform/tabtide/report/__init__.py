"""HTML reports: of an experiment's or a sweep's output folder, and of a deployment."""

from pathlib import Path


def write_report(folder: Path) -> Path:
    """Write `report.html` into an output folder or a state folder, and return its path."""
    from tabtide.deployment.state_folder import is_state_folder

    # Imported here, since a wrapped model's deployment must not load torch.
    if is_state_folder(folder):
        from tabtide.report.deployment import write_deployment_report

        return write_deployment_report(folder)
    from tabtide.report.experiment import write_experiment_report

    return write_experiment_report(folder)
