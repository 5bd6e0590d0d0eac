"""LLM-IMPUTE (Cheng et al., "Fully Test-Time Adaptation for Feature Decrement in Tabular Data")."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import pooch
from pydantic import Field

from tabtide import storage
from tabtide.data.columns import Column
from tabtide.data.schema import Schema
from tabtide.errors import TabtideError, UnsupportedError, listing
from tabtide.impute.llm import chat
from tabtide.impute.llm.description import Description, locate, shipped_for
from tabtide.impute.llm.overlap import compare
from tabtide.impute.llm.prompt import first_prompt
from tabtide.impute.llm.reply import parse
from tabtide.impute.simple import Constant
from tabtide.package_files import shipped
from tabtide.registry import Count, Positive

RECORDED = "recorded"


@dataclass(kw_only=True)
class LLMImpute(Constant):
    """LLM-IMPUTE: the value that a language model proposes from a description of each column."""

    description: str | Path | None = None
    """A YAML file; by default, the shipped description that has the model's columns."""
    reply: str | Path | None = None
    """A file with the reply, a folder of `<description>.txt`, or `recorded` for those shipped."""
    endpoint: str | None = None
    model: str | None = None
    """The model to ask for at the endpoint."""
    local_model: str | Path | None = None
    """The name or folder of a transformers model to run in this process."""
    options: dict[str, Any] = field(default_factory=dict)
    """More fields of the request, such as `temperature`, or arguments of `generate`."""
    attempts: Count = 3
    """Replies to ask for before refusing."""
    timeout: Positive = 300
    retries: Annotated[int, Field(ge=0)] = 2
    """Further tries of a call that times out or meets a server's error."""
    cache: str | Path | None = None
    outside: Literal["refuse", "use"] = "refuse"
    """What to do with a value that is outside the source's range or categories."""
    answers: dict[str, dict[str, Any]] | None = None
    """The parsed reply. `start` sets it, so that a saved adapter reopens with no call or file."""
    contents: str = ""
    """A hash of the files, set here so that a run's key changes with them."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, Path):
                setattr(self, name, str(value))  # Settings are stored as JSON.
        self._check_endpoint()
        if self.answers is not None:
            return
        if sum(map(bool, (self.reply, self.endpoint, self.local_model))) != 1:
            raise TabtideError("Name exactly one of `reply`, `endpoint` and `local_model`.")
        files = [*self._replies().values()]
        if self.description:
            files.append(locate(self.description))
        self.contents = storage.digest([storage.file_digest(file) for file in files])

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        if self.answers is None:
            self.answers = self._ask(schema)
        _require_described(schema, self.answers)
        self._compared = {c.name: compare(self.answers[c.name], c) for c in schema.columns}
        outside = [name for name, compared in self._compared.items() if not compared.inside]
        if outside and self.outside == "refuse":
            raise UnsupportedError(
                f"{len(outside)} of the language model's {len(self._compared)} values are outside "
                f"the source's range or categories: {listing(outside)}. Check their units in the "
                "description, or set `outside` to `use`."
            )
        super().start(schema, summary, seed)

    def value(self, column: Column) -> float:
        return self._compared[column.name].value

    def insights(self) -> dict[str, Any]:
        compared = self._compared.items()
        return {
            "overlap": {name: each.overlap for name, each in compared},
            "outside": [name for name, each in compared if not each.inside],
        }

    def _ask(self, schema: Schema) -> dict[str, Any]:
        path = locate(self.description or shipped_for([*schema.names, *schema.left_out]))
        description = Description.read(path)
        _require_described(schema, description.columns)
        if self.reply:
            file = Path(self.reply)
            found = file if file.is_file() else self._replies().get(path.stem)
            if not found:
                raise UnsupportedError(f"There is no reply for {path.stem!r} in {self.reply}.")
            return parse(found.read_text("utf-8", errors="replace"), description)
        if self.endpoint and self.model:
            ask = chat.remote(self.endpoint, self.model, self.timeout, self.retries, self.options)
        else:
            ask = chat.local(str(self.local_model), self.options)
        recipient = (self.endpoint, self.model, self.local_model, self.options)
        folder = Path(self.cache or pooch.os_cache("tabtide") / "llm")
        cached = folder / f"{storage.digest(first_prompt(description), recipient)}.txt"
        return chat.consult(ask, description, self.attempts, cached)

    def _replies(self) -> dict[str, Path]:
        """The files that `reply` stands for, by name."""
        if not self.reply:
            return {}
        if self.reply == RECORDED:
            return shipped("benchmarks/replies", "*.txt")
        path = Path(self.reply)
        if not path.exists():
            raise TabtideError(f"There is no reply file or folder {path}.")
        files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
        return {file.stem: file for file in files}

    def _check_endpoint(self) -> None:
        if bool(self.endpoint) != bool(self.model):
            raise TabtideError("`endpoint` and `model` go together.")
        if not self.endpoint:
            return
        url = urlsplit(self.endpoint)
        # Settings are written to spec.yaml and to saved adapters.
        if "@" in url.netloc or url.query:
            raise TabtideError(
                f"`endpoint` can hold no password or query. Put the key in {chat.KEY_VARIABLE}."
            )
        if url.scheme not in ("http", "https") or not url.hostname:
            raise TabtideError("`endpoint` must be a URL, such as http://127.0.0.1:8000/v1.")


def _require_described(schema: Schema, described: dict[str, Any]) -> None:
    lacking = [name for name in schema.names if name not in described]
    if lacking:
        raise UnsupportedError(f"The description lacks the columns {listing(lacking)}.")
