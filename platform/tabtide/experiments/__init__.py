"""From a spec to a list of runs, and from the runs to results."""
