"""The linear regression of each column on all the others, from one covariance matrix."""

import numpy as np

from tabtide.checks.column_layout import ColumnLayout, Columns

RIDGE = 0.02
"""The share of each feature's variance that is added to it, which bounds a relation's strength."""
UNRELATED_SHARE = 0.1
"""The share of healthy cells that are taken not to follow the relation at all."""


class Relations:
    """Predicts each feature from the features of the other columns.

    With the precision matrix P, and B its blocks within columns, the residuals of a centred row x
    are inv(B) P x, and their covariance is inv(B).
    """

    def __init__(self, layout: ColumnLayout, moments: np.ndarray) -> None:
        related, count = layout.related, len(layout.feature_owners)
        moments = moments / moments[0, 0]
        self.mean = moments[1:, :1]
        self.variance = (moments[1:, 1:2] - self.mean**2).clip(0) + 1e-3
        mean = self.mean[:related]
        self.covariance = moments[1 : related + 1, 2:] - mean * mean.T
        self.covariance[np.diag_indices(related)] = (1 + RIDGE) * self.variance[:related, 0]
        precision = np.linalg.inv(self.covariance)
        # A number's block is a single cell, so only the categories' part needs inverting.
        levels = slice(layout.number_count, None)
        residual_covariance = np.diag(1 / precision.diagonal())
        if related > layout.number_count:
            blocks = (precision * layout.same_column)[levels, levels]
            residual_covariance[levels, levels] = np.linalg.inv(blocks)
        self.weights = -(residual_covariance @ precision) * ~layout.same_column
        """Line i holds the coefficients that predict feature i."""
        self.residual_variance = self.variance.copy()
        self.residual_variance[:related, 0] = residual_covariance.diagonal() / (1 + RIDGE)
        self._related, self._count = related, count

    @staticmethod
    def moments(layout: ColumnLayout, features: np.ndarray) -> np.ndarray:
        """The count in the first line; then each feature's sum, sum of squares, and products."""
        related = features[: layout.related]
        moments = np.zeros((len(features) + 1, layout.related + 2), dtype=np.float32)
        moments[0, 0] = features.shape[1]
        moments[1:, 0] = features.sum(axis=1)
        moments[1:, 1] = np.einsum("ij,ij->i", features, features)
        moments[1 : layout.related + 1, 2:] = related @ related.T
        return moments

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features with unknown ones filled, and the prediction of each from the others."""
        centred = features - self.mean
        unknown = np.isnan(centred)
        if unknown.any():
            centred[unknown] = 0
            np.copyto(centred, self._centred_predictions(centred), where=unknown)
            features = centred + self.mean
        return features, self._centred_predictions(centred) + self.mean

    def coefficients(self, predicted: np.ndarray, predictors: np.ndarray) -> np.ndarray:
        """For pairs of features, the coefficient of the second in the first one's prediction."""
        last = self._related - 1
        related = np.maximum(predicted, predictors) <= last
        return self.weights[predicted.clip(max=last), predictors.clip(max=last)] * related

    def log_ratio(
        self, features: np.ndarray, predicted: np.ndarray, columns: Columns
    ) -> np.ndarray:
        """Log of the density of numbers given the other columns over their density alone.

        Both are Student-t with three degrees of freedom, whose kernel is 1 / (1 + x² / variance)².
        """
        variance, residual_variance = self.variance[columns], self.residual_variance[columns]
        alone = 1 + (features - self.mean[columns]) ** 2 / variance
        given = 1 + (features - predicted) ** 2 / residual_variance
        ratio = np.sqrt(variance / residual_variance) * (alone / given) ** 2
        return np.log(UNRELATED_SHARE + (1 - UNRELATED_SHARE) * ratio)

    def _centred_predictions(self, centred: np.ndarray) -> np.ndarray:
        if self._related == self._count:
            return self.weights @ centred
        predictions = np.zeros_like(centred)
        predictions[: self._related] = self.weights @ centred[: self._related]
        return predictions
