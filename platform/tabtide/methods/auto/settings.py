"""The switches and constants of `auto`. Each is a setting, so a sweep can vary it."""

from dataclasses import dataclass

from tabtide.registry import Count, NonNegative, Positive, Share


@dataclass(kw_only=True)
class AutoSettings:
    """One set of defaults serves every task. The symbols are those of docs/auto.md."""

    calibrate: bool = True
    """Apply the model's calibration, and be less sure for each column that is absent."""
    fill: bool = True
    """Predict absent columns from the others, if that served the backbone better."""
    mask: bool = True
    """Treat the levels that the source hardly had as unknown, once they have become common."""
    blend: bool = True
    """Average with a discriminant model while the rows lie outside the source."""
    temper: bool = True
    """Be less sure of rows that lie far outside the source."""
    follow: bool = True
    """Move the discriminant model's class means with the stream."""
    reweight: bool = True
    """Correct for a class mix that differs from the source's."""
    track: bool = True
    """Correct for runs in which the class mix departs from its long-run level."""
    guard: bool = True
    """Accept a class mix only if it explains both the scores and the columns."""

    block_rows: Count = 256
    """A larger batch is learnt from, and then predicted, in blocks of at most this many rows."""
    short_memory: Positive = 256
    """The rows after which a row's weight among the latest rows has fallen by a factor of e."""
    long_memory: Positive = 32_768
    """The same for the long run."""

    rare_level_growth: Positive = 4.0
    """Rare levels are masked when they are this many times as common as in the source."""

    novelty_start: Share = 0.2
    """The share of outliers among the latest rows at which blending starts."""
    novelty_span: Positive = 0.4
    """The further share of outliers at which blending is complete."""
    blend_cost: NonNegative = 0.025
    """The share of the model's skill on validation rows that complete blending may cost."""
    far_blend_cost: NonNegative = 0.15
    """The same if the outliers are far from every class, and not just beyond one range."""
    follow_cost: NonNegative = 0.03
    """The same while the class means have moved with few outliers, as a share of the log loss."""
    follow_gain: Positive = 0.5
    """The gain in log-likelihood for each row from which moved class means are used."""
    follow_confidence: Share = 0.8
    """Only rows whose class has at least this probability move its mean."""
    follow_memory: Positive = 1024
    """The memory of the class means, in rows."""

    level_significance: NonNegative = 20.0
    """The chi-squared that a lasting change between two classes must exceed to be corrected."""
    significance: NonNegative = 2.5
    """The chi-squared above which a block counts as evidence that the class mix comes in runs."""
    min_run_evidence: NonNegative = 16.0
    """Runs are followed once the cumulative sum of that evidence exceeds this."""
    run_significance: NonNegative = 9.0
    """A block begins a new run if its mean score differs from the latest by this chi-squared."""
    score_tolerance: NonNegative = 0.01
    """The misfit that a class mix may leave in the scores, as a share of what it explains."""
    column_tolerance: NonNegative = 0.05
    """The same for the columns, against the source."""
    run_tolerance: NonNegative = 0.8
    """The same for the columns against the long run, on which the model may be miscalibrated."""
    min_spread: Share = 0.45
    """Rows are a slice if a number or a score has less than this share of its expected variance."""
    probation_rows: NonNegative = 1024
    """No class mix is corrected for this many rows after one was contradicted."""
