"""Scans, tables and data sets in the forms in which they are published."""

import gzip
import io
import json
import struct
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from test_tables import ALL_TRAIN, CLEAN, load

import federated
from helpers import assert_close
from tfgda import InputError
from tfgda.data import load_images
from tfgda.data.tables import columns, reading
from tfgda.plots.names import shortened

pytestmark = pytest.mark.once
RAMP = np.arange(256).reshape(16, 16)


def scans(folder, **arrays):
    for name, array in arrays.items():
        (folder / name).mkdir(parents=True)
        Image.fromarray(array.astype("uint16")).save(folder / name / "scan.png")
    return load_images(folder, 16).train.x


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_a_data_sets_scans_share_the_scale_of_their_depth(tmp_path, bits):
    marked = RAMP << bits - 8
    marked[-1, -1] = 2**16 - 1  # burned-in text
    x = scans(tmp_path, bright=marked, dark=RAMP // 8 << bits - 8)
    assert x.pixel_range == (0, 2**bits - 1)
    np.testing.assert_array_equal(x[:][..., 0], [RAMP, RAMP // 8])


def test_a_hot_pixel_darkens_no_scan(tmp_path):
    hot = 16 * RAMP
    hot[-1, -1] = 60_000
    np.testing.assert_array_equal(scans(tmp_path, a=hot, b=16 * RAMP)[:][..., 0], [RAMP, RAMP])


def test_a_narrow_band_is_stretched_and_new_scans_must_be_alike(tmp_path):
    x = scans(tmp_path / "heat", a=30_000 + RAMP)
    np.testing.assert_array_equal(x[0][..., 0], RAMP)
    with pytest.raises(InputError, match=r"from 30,000 to 30,255.* from 0 to 4,095"):
        load_images(tmp_path / "heat", 16, (0, 4095))


def test_colour_of_12_bits(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    colours = np.stack([RAMP, RAMP.T, 255 - RAMP], axis=-1)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in 16 * colours)
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    (tmp_path / "a").mkdir()
    (tmp_path / "a/scan.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    np.testing.assert_array_equal(load_images(tmp_path, 16).train.x[0], colours)


@pytest.mark.parametrize("top", [2**12 - 1, 2**16 - 1])
def test_a_tiff_whose_white_is_zero(tmp_path, top):
    (tmp_path / "a").mkdir()
    Image.fromarray((16 * RAMP).astype("uint16")).save(tmp_path / "a/usual.tif")
    turned = Image.fromarray((top - 16 * RAMP).astype("uint16"))
    turned.save(tmp_path / "a/turned.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(load_images(tmp_path, 16).train.x[:][..., 0], [RAMP, RAMP])


def test_a_tiffs_preview_is_passed_over_and_a_stack_is_refused(tmp_path):
    (tmp_path / "a").mkdir()
    page = Image.fromarray(RAMP.astype("uint8"))
    Image.new("L", (4, 4)).save(tmp_path / "a/scan.tif", save_all=True, append_images=[page])
    np.testing.assert_array_equal(load_images(tmp_path, 16).train.x[0][..., 0], RAMP)
    page.save(tmp_path / "a/scan.tif", save_all=True, append_images=[page, page])
    with pytest.raises(InputError, match="a stack of 3 pages"):
        load_images(tmp_path, 16).train.x.check()


def test_leafs_folder_is_read_and_not_its_raw_images(tmp_path):
    for split in ("train", "test", "all_data"):
        (tmp_path / "data" / split).mkdir(parents=True)
        content = {"users": ["u"], "user_data": {"u": {"x": [[0.0] * 784] * 2, "y": [0, 1]}}}
        (tmp_path / "data" / split / "all_data_0.json").write_text(json.dumps(content))
    scans(tmp_path / "data/raw_data/by_class", **dict.fromkeys("abcde", RAMP))
    for root in (tmp_path, tmp_path / "data"):
        data = federated.data.load(root, validation_share=0)
        assert data.train["u"][0].shape == data.test["u"][0].shape == (2, 28, 28)


NAMES = CLEAN.splitlines()[0].split(",")
BARE = CLEAN.split("\n", 1)[1]


def workbook(**sheets):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False, startrow=2)
    return file.getvalue()


def frame():
    kinds = {"dtype": {"user": str}, "parse_dates": ["joined"]}
    return pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, na_values=[""], **kinds)


def test_workbooks_and_tables_without_a_header_give_the_clean_result(tmp_path):
    spaced = BARE.replace(",,", ",?,").replace(",", "  ")
    for data in (
        load(tmp_path, workbook(about=pd.DataFrame({"by": ["us"]}), rows=frame()), "t.xlsx"),
        load(tmp_path, CLEAN, "t.data"),
        load(tmp_path, BARE, "t.data", column_names=NAMES),
        load(tmp_path, spaced, "t.txt", column_names=NAMES),
        load(tmp_path, CLEAN, column_names=NAMES),
    ):
        assert_close(data.train, load(tmp_path, CLEAN).train)


def test_a_folder_of_text_files_has_a_client_for_each_and_may_have_notes(tmp_path):
    (tmp_path / "README.txt").write_text("Two sites, and what they hold")
    for name in ("north.data", "south.txt"):
        (tmp_path / name).write_text("1.0,2,yes\n1.0,3,no\n")
    options = {"label_column": "ill", **ALL_TRAIN}
    data = federated.data.load(tmp_path, column_names=["a", "b", "ill"], **options)
    assert list(data.train) == ["north", "south"]
    assert_close(data.table_encoding(tmp_path / "south.txt"), data.train["south"][0])
    with pytest.raises(InputError, match=r"no header.*column_names.* 3 columns"):
        federated.data.load(tmp_path, **options)
    with pytest.raises(InputError, match="have 3 cells, and column_names has 2"):
        federated.data.load(tmp_path, column_names=["a", "ill"], **options)


@pytest.mark.parametrize(
    "content",
    [
        "1,2.5,ham\n3,4.5,spam\n",
        "1;2,5;ham\n3;4,5;spam\n",
        "   1  2.5  ham \n   3  4.5  spam \n",
        "1,2.5,ham,\n3,4.5,spam,\n",
        "first,second,kind\n1,2.5,ham\n3,4.5,spam\n",
    ],
)
def test_given_names_suit_any_separator_and_replace_another_header(tmp_path, content):
    (tmp_path / "t.data").write_text(content)
    table = reading.read(tmp_path / "t.data", ["spam"], column_names=["a", "b", "spam"])
    assert table.to_numpy().tolist() == [["1", "2.5", "ham"], ["3", "4.5", "spam"]]


def test_a_workbook_beside_csv_files_counts_only_if_it_has_rows_of_its_own(tmp_path):
    rows = pd.DataFrame({"a": [1, 2], "ill": [0, 1]})
    rows.to_csv(tmp_path / "north.csv", index=False)
    for name in ("north", "south"):
        rows.to_excel(tmp_path / f"{name}.xlsx", index=False)
    pd.DataFrame({"column": ["a", "ill"], "is": ["age", "label"]}).to_excel(tmp_path / "key.xlsx")
    with pytest.warns(UserWarning, match=r"Left out.*key\.xlsx"):
        data = federated.data.load(tmp_path, label_column="ill", **ALL_TRAIN)
    assert {name: len(own[1]) for name, own in data.train.items()} == {"north": 2, "south": 2}
    rows.to_parquet(tmp_path / "north.parquet")
    with pytest.raises(InputError, match="the same rows"), pytest.warns(UserWarning, match="key"):
        federated.data.load(tmp_path, label_column="ill")


def test_merged_cells_of_clients_are_refused(tmp_path):
    with pytest.raises(InputError, match="fill them down"):
        load(tmp_path, "site,a,ill\nx,1,0\n,2,1\n,3,0\n", client_column="site", label_column="ill")


def test_two_sheets_that_may_be_the_table_are_refused(tmp_path):
    with pytest.raises(InputError, match="sheets north, south"):
        load(tmp_path, workbook(north=frame(), south=frame()), "t.xlsx")


@pytest.mark.parametrize(
    ("separator", "later"), [("\t", ['small"', '"a ""b"""']), ("\t", ["small"]), (",", ["small"])]
)
def test_a_stray_quote_mark_swallows_no_rows(tmp_path, separator, later):
    rows = [("a", "size", "b"), *(("1", cell, "2") for cell in ['"big', "x", *later])]
    (tmp_path / "t.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    meant = ['"big', "x", later[0], 'a "b"'][: len(rows) - 1]
    assert reading.read(tmp_path / "t.txt", ["a"])["size"].tolist() == meant


def test_quoted_lines_stay_one_cell_and_a_mix_of_both_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text('a,b,c\n1,"Now, sir,\nis it\nso?",2\n')
    assert len(reading.read(tmp_path / "t.csv", ["a"])) == 1
    (tmp_path / "t.csv").write_text('a,b,c\n1,"x,y",2\n1,"big,2\n1,x,2\n1,small",2\n')
    with pytest.raises(InputError, match="quote mark in row 3"):
        reading.read(tmp_path / "t.csv", ["a"])


@pytest.mark.parametrize("codes", [["008", "038", "38"], ["03", "3"]])
def test_codes_with_zeros_in_front_are_classes_of_their_own(codes):
    table = pd.DataFrame({"site": "a", "x": range(len(codes)), "code": codes})
    data = federated.data.load(table, client_column="site", label_column="code", **ALL_TRAIN)
    assert data.class_names == codes


@pytest.mark.parametrize(
    ("day", "never"),
    [
        *[
            ("31/01/45", "31/12/9999"),
            ("01/31/1945", "12/31/9999 23:59"),
            ("31.01.45", "01.01.0001"),
        ],
        *[
            ("31JAN45", "31DEC9999"),
            ("31JAN45:00:00:00", "9999/12/31"),
            ("31/Jan/45", "31-Dec-2999"),
        ],
        ("Jan 31, 45", "Dec 31, 9999"),
    ],
)
def test_a_date_and_a_stand_in_for_none_in_each_spelling(day, never):
    _, parsed = columns.infer(pd.DataFrame({"a": [day, day, never]}, dtype="str"), ())
    days = (pd.Timestamp("1945-01-31") - pd.Timestamp("1970-01-01")).days
    np.testing.assert_array_equal(parsed["a"], [days, days, np.nan])


def test_small_files_that_unpack_past_the_limit_are_refused_unread(tmp_path, monkeypatch):
    for module in ("checks", "tables.sizes"):
        monkeypatch.setattr(f"tfgda.data.{module}.most_bytes", lambda: 10**7)
    for reader in ("read_csv", "read_parquet", "read_excel"):
        monkeypatch.setattr(pd, reader, None)
    text = pa.DictionaryArray.from_arrays(np.zeros(20_000, "int32"), ["x" * 1000])
    parquet.write_table(pa.table({"a": text}), file := io.BytesIO(), store_schema=False)
    far = io.BytesIO()
    pd.DataFrame({"a": [1]}).to_excel(far, startrow=10**5, startcol=1000)
    (tmp_path / "many").mkdir()
    for name in "abc":
        (tmp_path / f"many/{name}.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 300_000))
    packed = gzip.compress(b"1,2\n" * 10**6)
    for name, content in (
        ("t.csv.gz", packed),
        ("t.pq", file.getvalue()),
        ("t.xlsx", far.getvalue()),
    ):
        assert len(content) < 20_000
        with pytest.raises(InputError, match="unpacks to"):
            load(tmp_path, content, name)
    with pytest.raises(InputError, match="unpacks to"):
        federated.data.load(tmp_path / "many", label_column="a")


@pytest.mark.parametrize(
    "pattern", ["University Hospital of the City of {}", "{} General Infirmary and Medical Centre"]
)
def test_long_names_keep_what_tells_them_apart(pattern):
    towns = ["Leeds", "Lyon", "Lund"]
    short = shortened([pattern.format(town) for town in towns], 20)
    assert all(town in name and len(name) <= 20 for town, name in zip(towns, short, strict=True))
    assert len(set(shortened(["z", *(f"{'a' * 30}{n}{'b' * 30}" for n in range(3))]))) == 4
