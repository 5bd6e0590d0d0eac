"""Models that were fitted elsewhere: estimators, torch modules and columns of scores."""
