"""Predictions as a matrix of numbers, in which they are gathered from streams and stored."""

from typing import Any, NamedTuple, Self

import numpy as np

from tabtide.data.target import Target
from tabtide.models.output import Output, widen


class AnswerLayout(NamedTuple):
    """The columns of the matrix: the encoded prediction, the scores, and any further ones."""

    classes: list[Any]
    columns: dict[str, str]
    """The NumPy dtype of each further column, such as `lower` or `in_<class>`."""

    @classmethod
    def of(cls, target: Target, output: Output) -> Self:
        """The layout that holds this output."""
        dtypes = {name: values.dtype.name for name, values in output.columns.items()}
        return cls(list(target.classes), dtypes)

    @property
    def first_column(self) -> int:
        """The position of the first further column."""
        return 1 + (len(self.classes) or 1)

    @property
    def width(self) -> int:
        """How many numbers a row has."""
        return self.first_column + len(self.columns)

    def to_matrix(self, output: Output) -> np.ndarray:
        """An output in this layout. One that is older may lack classes or columns."""
        columns = []
        for name, dtype in self.columns.items():
            unknown = np.nan if np.dtype(dtype).kind == "f" else 0
            columns.append(output.columns.get(name, np.full(len(output.scores), unknown)))
        scores = widen(output.scores, self.first_column - 1)
        return np.column_stack([output.predictions, scores, *columns]).astype(float)

    def to_output(self, matrix: np.ndarray) -> Output:
        """The inverse of `to_matrix`."""
        columns = {}
        for position, (name, dtype) in enumerate(self.columns.items(), self.first_column):
            columns[name] = matrix[:, position].astype(dtype)
        predictions = matrix[:, 0].astype(np.intp) if self.classes else matrix[:, 0]
        return Output(matrix[:, 1 : self.first_column], predictions, columns=columns)

    def from_blobs(self, blobs: list[bytes]) -> Output:
        """The output for rows of the matrix that were stored one by one."""
        return self.to_output(np.frombuffer(b"".join(blobs)).reshape(len(blobs), self.width))
