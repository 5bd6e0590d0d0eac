"""Models that were fitted elsewhere: any estimator, pipeline or torch module."""
