"""Natural clients from tables, as people save them."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import federated
from federated.data import holding_out
from federated.data.rows import TEST, TRAIN, Rows
from helpers import assert_close, assert_same, linear
from tfgda import InputError
from tfgda.data.tables import columns, reading
from tfgda.data.tables.encoding import TableEncoding

pytestmark = pytest.mark.once

CLEAN = """user,income,plan,joined,churned
007,1200.5,basic,2024-01-31,no
007,,plus,2024-02-01,yes
007,-30.5,basic,2024-02-02,no
NA,2030,,2024-02-03,yes
7,800,plus,2024-02-04,no
7,1000,basic,2024-02-05,no
"""
ALL_TRAIN = {"test_share": 0, "validation_share": 0}


def load(folder, text, name="t.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    roles = {"client_column": "user", "label_column": "churned"}
    return federated.data.load(folder / name, **(roles | ALL_TRAIN | options))


def test_cells_become_the_numbers_worked_out_by_hand(tmp_path):
    data = load(tmp_path, CLEAN)
    assert (list(data.train), data.class_names) == (["007", "7", "NA"], ["no", "yes"])
    assert data.table_encoding.input_names == [
        *("income", "income is missing", "joined", "plan is missing", "plan=basic", "plan=plus")
    ]
    income, day = np.std([1200.5, -30.5, 2030, 800, 1000]), np.std(range(6))
    x = [[200.5 / income, 0, -2.5 / day, 0, 1, 0], [0, 1, -1.5 / day, 0, 0, 1]]
    assert_close(data.train["007"][0][:2], x)
    assert data.train["007"][1].tolist() == [0, 1, 0]


@pytest.mark.usefixtures("quick_lowering")
@pytest.mark.filterwarnings("ignore:No client has")
def test_f13_ids_stay_as_written_and_a_user_with_one_row_trains(tmp_path):
    data = load(tmp_path, CLEAN, test_share=None, validation_share=None)
    simulation = federated.Simulation(
        linear(inputs=len(data.table_encoding.input_names)), federated.AdaBest(), data.train
    )
    assert len(data.train["NA"][1]) == 1
    assert simulation.run_round(["007", "7", "NA"])["clients"] == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: t.replace(",", "\t"),
        lambda t: "".join(f"{n}," * bool(n) + row for n, row in enumerate(t.splitlines(True))),
        lambda t: "sep=;\n" + t.replace(",", ";").replace("1200.5", "1.200,5").replace(".5", ",5"),
        lambda t: t.replace("1200.5", '"$1,200.50"').replace("-30.5", "(30.5)"),
        lambda t: "Churn by user\nuser,all\n\n" + t.replace("\n7,800", "\n\n,,,,\n7,800"),
        lambda t: t.replace("user,", " User ,").replace("churned", "CHURNED").replace(",", ", "),
        lambda t: (
            t.replace("basic", "Basic ", 1).replace(",no", ",NO.", 1).replace("007,,", "007,N/A,")
        ),
        lambda t: t.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
        lambda t: t.replace("\n", ",\n").replace(
            "\n7,800", "\nuser,income,plan,joined,churned\n7,800"
        ),
        lambda t: pd.read_csv(io.StringIO(t), dtype=str, na_filter=False).iloc[:, ::-1].to_csv(),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, change):
    clean, changed = load(tmp_path, CLEAN), load(tmp_path, change(CLEAN))
    assert (list(changed.train), changed.class_names) == (list(clean.train), clean.class_names)
    assert_close(changed.train, clean.train)


def test_other_containers_give_the_same(tmp_path):
    clean = load(tmp_path, CLEAN).train
    frame = pd.read_csv(tmp_path / "t.csv", dtype={"plan": "category"}, parse_dates=["joined"])
    frame["user"] = ["007"] * 3 + ["NA", "7", "7"]
    (tmp_path / "users").mkdir()
    for (user, rows), mark in zip(frame.groupby("user"), ",..", strict=True):
        rows.drop(columns="user").to_csv(tmp_path / f"users/{user}.csv", sep=";", decimal=mark)
    options = {"label_column": "churned", **ALL_TRAIN}
    for data in (
        load(tmp_path, frame.to_parquet(), "t.PARQUET"),
        load(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz"),
        load(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"),
        federated.data.load(frame.set_index("user"), client_column="user", **options),
        federated.data.load(tmp_path / "users", **options),
    ):
        assert_close(data.train, clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,5000,,,2\n", "row 8 .* as a row of totals"),
        (CLEAN + "8,1,plus,2024-01-01,\n", "Left out 1 of 7 rows .* row 8"),
    ],
)
def test_rows_that_are_no_examples_are_left_out_aloud(tmp_path, text, message):
    with pytest.warns(UserWarning, match=message):
        assert_close(load(tmp_path, text).train, load(tmp_path, CLEAN).train)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("2030", "about 2000"), {}, "'income' holds 'about 2000' in row 5"),
        (CLEAN.replace("2030", "inf"), {}, "no finite number"),
        (CLEAN.replace("800", "800 kg").replace("1000", "1000 lb"), {}, "other cells are in kg"),
        (CLEAN.replace("2024-01-31", "01/02/2024"), {}, "whether the day or the month"),
        (CLEAN.replace("1200.5", "1,200.5"), {}, "Row 2 .* column 6, which has no name"),
        ("user;a;churned\n1;1,234;no\n2;5;yes\n", {}, "may be for thousands or decimals"),
        ("user;a;churned\n1;3.250;no\n2;5;yes\n", {}, "may be for thousands or decimals"),
        (CLEAN.replace(",no", ",N", 1), {}, "labels n and no"),
        (CLEAN.replace("plan", "income"), {}, "two columns named 'income'"),
        (CLEAN.replace("plus", "plüs").encode("cp1252"), {}, "give its encoding"),
        (CLEAN.encode("utf-16-le"), {}, "give its encoding"),
        (CLEAN.splitlines()[0], {}, "no rows of data"),
        (CLEAN, {"client_column": "usr"}, "no column 'usr'. Its columns are: user, income"),
        (CLEAN, {"label_column": None}, "Give label_column"),
        (CLEAN, {"client_column": None}, "does not say whose"),
        (CLEAN, {"drop_columns": "churned"}, "can be nothing else"),
        (CLEAN, {"image_size": 8}, "no effect on tables"),
        (CLEAN, {"test_share": 0.6, "validation_share": 0.4}, "No rows are left"),
    ],
)
def test_what_is_unclear_or_wrong_is_named(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, **options)


def visits(rows=400):
    rng = np.random.default_rng(0)
    patient = rng.integers(rows // 2, size=rows)
    first = {"site": patient % 4, "patient": patient, "dose": rng.normal(size=rows)}
    return pd.DataFrame(first | {"ward": rng.integers(3, size=rows), "ill": patient % 9 == 0})


SITES = {"client_column": "site", "label_column": "ill", "group_column": "patient"}


def test_held_out_rows_do_not_enter_the_encoding():
    table = visits().assign(note="usual")
    tame = table.assign(patient=-1)
    wild = tame.assign(dose=1e6, note="only in the test")
    plain = federated.data.load(table, **SITES, test_data=tame)
    data = federated.data.load(table, **SITES, test_data=wild)
    assert_same(data.train, plain.train)
    x = np.concatenate([x for x, _ in data.train.values()])
    assert_close([x[:, 0].mean(), x[:, 0].std()], [0, 1])


def test_files_named_for_a_split_keep_to_it_and_share_no_patient(tmp_path):
    table = visits().assign(patient=lambda t: t["patient"].map("{:04}".format))
    table[:300].to_csv(tmp_path / "visits_train.csv")
    table[300:].astype({"patient": int}).to_csv(tmp_path / "visits-TEST.csv")
    leaking = table["patient"][:300].isin(table["patient"][300:]).sum()
    with pytest.warns(UserWarning, match=f"Left out {leaking} rows"):
        data = federated.data.load(tmp_path, **SITES, validation_share=0)
    sizes = [sum(len(y) for _, y in split.values()) for split in (data.train, data.test)]
    assert sizes == [300 - leaking, 100]


def test_parquet_in_folders_by_site_is_the_one_table(tmp_path):
    table = visits().sort_values("site", kind="stable")
    table.to_parquet(tmp_path / "parts", partition_cols=["site"], index=False)
    whole, parts = (federated.data.load(s, **SITES) for s in (table, tmp_path / "parts"))
    assert_same(parts.train, whole.train)


@pytest.mark.filterwarnings("ignore:.*limits count as values")
@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["25/03/45", "13-JUL-62", "01JAN2020", "9999-12-31"], "date", [-9048, -2729, 18262, None]),
        (["2020-03", "1.2.1970", "\\N"], "date", [18322, 31, None]),
        (["72kg", "80 kg", "not done", "unknown", "None"], "number", [72, 80, None, None, None]),
        (["1", "2", "<0.5", "-"], "number", [1, 2, 0.5, None]),
        (pd.to_timedelta(["6h", None]), "number", [0.25, None]),
        (["17.1.10", "16.4.11"], "category", ["17.1.10", "16.4.11"]),
        (["<50", ">50", "+", "-"], "category", ["<50", ">50", "+", "-"]),
        ([True, None, False], "category", ["true", "", "false"]),
        ([b"a", b"\xff"], "category", ["a", "\\xff"]),
    ],
)
def test_kinds_of_cells(cells, kind, expected):
    (column,), parsed = columns.infer(reading.read(pd.DataFrame({"a": cells}), []), ())
    assert (column.kind, [None if pd.isna(v) else v for v in parsed["a"]]) == (kind, expected)


def test_a_saved_encoding_gives_new_rows_their_inputs():
    data = federated.data.load(visits(), **SITES, categorical_columns="ward", **ALL_TRAIN)
    encoding = TableEncoding.from_config(data.table_encoding.get_config())
    assert_same(encoding(visits().query("site == 1")), data.train["1"][0])
    with pytest.warns(UserWarning, match="Not seen in training.*Ward=9"):
        new = encoding(pd.DataFrame({"Ward": ["2.0", "9"], "dose": [None, None]}))
    assert new.tolist() == [[0, 0, 0, 1], [0, 0, 0, 0]]


def test_labels_are_classes_or_quantities_or_must_be_declared():
    table = visits()
    assert federated.data.load(table, client_column="site", label_column="dose").class_names is None
    with pytest.raises(InputError, match="classes or a quantity"):
        federated.data.load(table, client_column="site", label_column="patient")


@pytest.mark.filterwarnings("ignore:No client has")
@given(st.integers(1, 6), st.integers(1, 200), st.integers(0, 99))
def test_a_group_is_in_one_split_even_across_clients(clients, groups, seed):
    rng = np.random.default_rng(seed)
    ids, group, y = (rng.integers(high, size=200) for high in (clients, groups + 3, 2))
    rows = Rows(None, y, np.zeros(200, int), ids, group)
    split = holding_out.split_within(rows, ids, None, None, seed)
    assert pd.Series(split).groupby(group).nunique().max() == 1


@given(st.lists(st.integers(1, 80), min_size=1, max_size=6), st.integers(0, 99))
def test_each_client_gives_its_share_of_each_class_and_keeps_a_row(sizes, seed):
    ids = np.repeat(np.arange(len(sizes) + 1), [*sizes, 10])
    y = np.random.default_rng(seed).random(len(ids)) < 0.2
    split = holding_out.split_within(Rows(None, y, 0 * ids, ids), ids, 0.25, 0.25, seed)
    assert set(ids[split == TRAIN]) == set(ids)
    tested = pd.Series(split == TEST).groupby([ids, y])
    assert (abs(tested.sum() - 0.25 * tested.size()) < 1).all()
