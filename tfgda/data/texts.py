"""Texts as token ids, in batches that are padded no further than they need."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfgda import extras
from tfgda.errors import InputError

# Few lengths, since each may be compiled anew.
_LENGTHS = np.array([8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384])
_TEXTS_AT_ONCE = 4096


def as_texts(x: Any) -> list[str] | None:
    """The strings of a list, an array, a tensor or a column. None for anything else."""
    if isinstance(x, str):
        return [x]
    if isinstance(x, list | tuple):
        return list(x) if x and all(isinstance(one, str) for one in x) else None
    dtype = getattr(x, "dtype", None)
    if (
        getattr(dtype, "kind", None) not in ("U", "S", "O", "T")
        and str(dtype) != "<dtype: 'string'>"
    ):
        return None
    cells = np.asarray(x)
    if cells.size != len(np.atleast_1d(cells)):
        return None
    return as_texts([one.decode() if isinstance(one, bytes) else one for one in cells.ravel()])


class Tokens:
    """Acts as an array of ids, whose rows are padded when they are asked for."""

    dtype = np.dtype("int32")
    ndim = 2

    def __init__(self, rows: Sequence[np.ndarray], padding: int) -> None:
        self._rows, self._padding = np.fromiter(rows, object, len(rows)), padding
        self.lengths = np.fromiter(map(len, rows), int, len(rows))
        self.shape, self._longest = (len(rows), None), self.lengths.max(initial=0)

    def __len__(self) -> int:
        return len(self._rows)

    def subset(self, rows: Any) -> "Tokens":
        return Tokens(self._rows[rows], self._padding)

    def __getitem__(self, rows: Any) -> np.ndarray:
        lengths = self.lengths[rows]
        width = _LENGTHS[lengths.max() <= _LENGTHS].min(initial=self._longest)
        batch = np.full((len(lengths), width), self._padding, self.dtype)
        batch[np.arange(width) < lengths[:, None]] = np.concatenate(self._rows[rows])
        return batch


def _configured(definition: str, most: int, padding: dict[str, Any] | None) -> str:
    cut = {"direction": "Right", "max_length": most, "strategy": "LongestFirst", "stride": 0}
    return json.dumps(json.loads(definition) | {"truncation": cut, "padding": padding})


@functools.lru_cache(4)
def _library_tokenizer(definition: str, most: int) -> Any:
    library = extras.require("tokenizers", "hub", "A text model")
    tokenizer = library.Tokenizer.from_str(_configured(definition, most, None))
    # Needed from version 1 on. Transformers holds the library below that.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Call it with texts to get a row of token ids for each.

    Attributes:
        definition: the contents of a `tokenizer.json`.
        padding: the id that fills short rows.
        most: the tokens that a text may have.
        cuts: whether longer texts are meant to lose their end.
    """

    definition: str = dataclasses.field(repr=False)
    padding: int
    most: int
    cuts: bool = False

    def __call__(self, texts: Any) -> np.ndarray:
        if (found := as_texts(texts)) is None:
            raise InputError(f"Expected strings, one for each example, but got {texts!r:.80}.")
        return self.tokens(found)[:]

    def as_file(self) -> str:
        """A `tokenizer.json` that also cuts and pads as this does."""
        token = _library_tokenizer(self.definition, self.most + 1).id_to_token(self.padding)
        how = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        padding = {**how, "pad_id": self.padding, "pad_type_id": 0, "pad_token": token}
        return _configured(self.definition, self.most, padding)

    def tokens(self, texts: Sequence[str], place: Callable[[int], str] | None = None) -> Tokens:
        """With a `place`, which names a text by its number, one that is too long is refused."""
        # One more than fits shows which texts are too long.
        tokenizer, rows = _library_tokenizer(self.definition, self.most + 1), []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encoded = tokenizer.encode_batch(list(texts[start : start + _TEXTS_AT_ONCE]))
            rows += [np.array(one.ids, "int32") for one in encoded]
        long = [at for at, row in enumerate(rows) if len(row) > self.most]
        if long and not self.cuts:
            fact = f"{len(long):,} of {len(rows):,} texts have over the model's {self.most} tokens"
            if place:
                raise InputError(
                    f"{fact}, such as {place(long[0])}. Shorten them, or give "
                    f"--max_tokens={self.most} or less to keep the start of each."
                )
            warnings.warn(f"{fact}, and lose their end.", stacklevel=2)
        for at in long:
            rows[at] = np.delete(rows[at], -2)  # the last marks the end
        return Tokens(rows, self.padding)
