"""The form to which every reader brings its data: one list of rows, each with its client."""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated import sums, trees
from federated.trees import Tree
from tfgda.data import Dataset
from tfgda.data.checks import check_size
from tfgda.errors import InputError

TRAIN, VALIDATION, TEST, UNUSED = range(4)
SPLIT_NUMBERS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_FOR_ANY = (
    "task",
    "pixel_range",
    "squash",
    "usual_image_size",
    "finds_split",
    "positive_label",
    "site",
)


class SiteReading(NamedTuple):
    is_ruled: bool  # whether `positive_label` is a rule that makes two classes
    columns: Sequence[Any] | None = None  # once all sites have agreed on them


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a source. `federated.data.load` describes the fields."""

    client_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    drop_columns: Sequence[str] = ()
    categorical_columns: Sequence[str] = ()
    encoding: str | None = None
    task: str | None = None
    subset: str | None = None
    folders: str | None = None
    image_size: int | None = None
    column_names: Sequence[str] = ()
    text_column: str | None = None
    image_column: str | None = None
    image_folder: str | None = None
    pixel_range: tuple[int, int] | None = None  # of 16-bit images; by default their own
    squash: bool = False  # as for `ImageFiles`
    usual_image_size: int = 32
    split_column: str | None = None
    finds_split: bool = True  # whether a column of such words is taken as that
    positive_label: str | None = None
    time_column: str | None = None  # with it, the label is the event
    #: For one site's data, of which the others' may show more than it does.
    site: SiteReading | None = None

    def refuse_all_but(self, names: Sequence[str], what: str) -> None:
        for name, value in vars(self).items():
            if value and name not in (*names, *_FOR_ANY):
                raise InputError(f"{name} has no effect on {what}. Drop it.")


@dataclasses.dataclass(frozen=True)
class Rows:
    x: Tree  # arrays; for a table, its parsed cells
    y: np.ndarray  # whole numbers or text for classes, floats for quantities, or survival outcomes
    split: np.ndarray  # as the data gave it; TRAIN where it gave none
    clients: np.ndarray | None = None
    groups: np.ndarray | None = None  # the same number for rows that must stay together
    columns: Sequence[Any] = ()  # of a table
    origin: np.ndarray | None = None  # each row's number in its table; of several, FILE:NUMBER
    column_names: Sequence[str] = ()  # if they were given
    pixel_range: tuple[int, int] | None = None  # that 16-bit image files were scaled from
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict)  # see `TableEncoding`
    is_language: bool = False  # whether the texts are all there is to predict; `y` is then 0
    useless: Mapping[str, str] = dataclasses.field(default_factory=dict)  # columns, and why
    dropped: Sequence[str] = ()  # the columns that were there to drop
    categorical: Sequence[str] = ()  # the columns that the user named as categories
    person_ids: np.ndarray | None = None  # of a table without groups, if a header suggests them

    def inputs(self, training: Collection[np.ndarray], fewest: int = 1) -> tuple[Tree, Any]:
        """All rows' inputs; for a table also their encoding, by the clients' `training` rows.

        A client tells nothing of what under the `fewest` of its rows or groups have.
        """
        if not self.columns:
            return self.x, None
        if fewest > 1:
            encoding = self.encoding(sums.Sites(self.told(own, fewest) for own in training))
        else:
            encoding = self.encoding(sums.Sites(self.x.iloc[own] for own in sums.blocks(training)))
        return encoding.apply(self.x), encoding

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Each row's group, or else its own number."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    def told(self, own: Any, fewest: int) -> Any:
        """The cells of a client's `own` rows, without those that are rare among them."""
        from federated.data.encoding import without_rare  # pandas is slow to import

        cells = self.x.iloc[own]
        if fewest == 1 or not len(cells):
            return cells
        client = None if self.clients is None else self.clients[own][0]
        return without_rare(cells, self.persons[own], fewest, self.withheld.get(client, ()))

    @functools.cached_property
    def _by_client(self) -> dict[Hashable, Any]:
        if self.clients is None:
            return {None: slice(None)}
        return self.x.groupby(self.clients, sort=False).indices

    @functools.cached_property
    def persons(self) -> np.ndarray:
        """As `units`, but by the `person_ids` at each client where those are credible."""
        from federated.data import persons

        found = self.units.copy()
        if self.person_ids is not None:
            for own in self._by_client.values():
                found[own] = persons.units(self.person_ids[own], found[own])
        return found

    @functools.cached_property
    def withheld(self) -> dict[Hashable, list[str]]:
        """Each client's columns that may name persons."""
        from federated.data import persons

        owned = self._by_client if self.columns else {}
        return {
            client: persons.withheld(
                self.x.iloc[own], self.y[own], self.categorical, is_grouped="group" in self.roles
            )
            for client, own in owned.items()
        }

    def encoding(self, cells: sums.Sites[Any]) -> Any:
        from federated.data.encoding import fit

        fitted = fit(self.columns, cells)
        fitted.column_names, fitted.roles = self.column_names, self.roles
        return fitted


class Piece(NamedTuple):
    split: str
    client: Hashable
    x: Tree
    y: np.ndarray
    pixel_range: tuple[int, int] | None = None
    is_language: bool = False


class Table(NamedTuple):
    """One that is yet to be read."""

    source: Any  # a path or a DataFrame
    split: str = "train"
    client: str | None = None  # of all its rows, if no column says
    constants: tuple[tuple[str, str], ...] = ()  # columns that are folders, as in site=A/


def pieces_of(dataset: Dataset, client: Hashable = None) -> list[Piece]:
    return [Piece(name, client, *split) for name, split in dataset._asdict().items() if split]


def join(pieces: Sequence[Piece], source: object) -> Rows:
    pieces = [piece for piece in pieces if len(piece.y)]
    if not pieces:
        raise InputError(f"{source} holds no examples. Give data with some.")
    shapes = [trees.map_leaves(lambda array: array.shape[1:], piece.x) for piece in pieces]
    for piece, shape in zip(pieces, shapes, strict=True):
        if shape != shapes[0]:
            own, first = (_name(one) for one in (piece, pieces[0]))
            raise InputError(
                f"The {own} examples have shape {shape} and the {first} examples {shapes[0]}. "
                "Give both the same features."
            )
    check_size(sum(a.nbytes for piece in pieces for a in trees.leaves(piece.x)), source)
    sizes = [len(piece.y) for piece in pieces]
    ids = np.fromiter((piece.client for piece in pieces), object)
    return Rows(
        trees.map_leaves(lambda *parts: np.concatenate(parts), *(piece.x for piece in pieces)),
        np.concatenate([piece.y for piece in pieces]),
        np.repeat([SPLIT_NUMBERS[piece.split] for piece in pieces], sizes),
        None if ids[0] is None else np.repeat(ids, sizes),
        pixel_range=pieces[0].pixel_range,
        is_language=pieces[0].is_language,
    )


def _name(piece: Piece) -> str:
    split = "training" if piece.split == "train" else piece.split
    return split if piece.client is None else f"client {piece.client!r}'s {split}"
