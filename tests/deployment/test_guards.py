"""What a server and a site refuse, and the forms in which values travel."""

import json
import types

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import federated
import sites
from federated.deployment import fixed_point, forms, preparing, terms, wire
from federated.deployment.answering import Answers
from federated.deployment.flower import credentials
from federated.deployment.flower.link import Link
from federated.deployment.flower.node import Node
from federated.deployment.holding import Source
from federated.deployment.invitations import Invitation, Roster
from programs import assert_one_line, call
from tfgda import InputError
from tfgda_settings import Federate

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:The column")]


def invite(folder, **flags):
    options, address = Federate.read({"label_column": "ill", **flags}), sites.free_address()
    (folder / "deployment").mkdir()
    own = {"flags": terms.flags_of(options), "reading": {}}
    Roster(folder).invite(sites.NAMES, address, "127.0.0.1", own, fixed=False)
    return folder / "invitations" / "east.json"


def test_an_unknown_or_revoked_site_is_refused_and_so_is_another_server(tmp_path):
    invitation, roster = Invitation.read(invite(tmp_path)), Roster(tmp_path)
    link, port = Link(roster.public_keys), int(invitation.address.split(":")[1])
    stranger = credentials.key_pair()[0]

    def receive(certificate, key):
        Node(invitation.address, certificate, key, pytest.fail).receive()

    with link.serving("127.0.0.1", port, roster.certificate, roster.tls_key):
        with pytest.raises(InputError, match="unknown or revoked"):
            receive(invitation.certificate.encode(), stranger)
        with pytest.raises(InputError, match="is not the server of this invitation"):
            receive(credentials.certificate(stranger, "127.0.0.1"), invitation.key.encode())
        federated.revoke("east", output_dir=tmp_path)
        with pytest.raises(InputError, match="unknown or revoked"):
            receive(invitation.certificate.encode(), invitation.key.encode())


def test_invitations_change_only_before_training_and_when_asked_for(tmp_path):
    path, roster = invite(tmp_path), Roster(tmp_path)
    first = Invitation.read(path)

    def again(names=sites.NAMES, fixed=False, **flags):
        own = first.terms | {"flags": first.terms["flags"] | flags}
        return roster.invite(names, first.address, "127.0.0.1", own, fixed=fixed)

    path.unlink()
    federated.revoke("south", output_dir=tmp_path)
    assert again() == [] and roster.public_keys().keys() == {"east", "north"}
    assert Invitation.read(federated.reinvite("east", output_dir=tmp_path)).run == first.run
    assert again(["east", "west"]) == ["west"] and roster.public_keys().keys() == {"east", "west"}
    with pytest.raises(InputError, match="began with seed=0"):
        again(["east", "west"], True, seed="1")
    assert again(["east", "west"], seed="1") == ["east", "west"]


def source_of(table, **flags):
    options = Federate.read({"label_column": "ill", "rarest_category": 5, **flags})
    return Source(Invitation("east", "", {"reading": {}}, "", ""), options, table, None)


def patients(labels):
    """Twenty, with six visits each."""
    who = np.arange(120) // 6
    table = pd.DataFrame({"id": who, "name": [f"doe {n}" for n in who], "age": 30.0 + who})
    lone = np.where(who == 3, 77.5 + np.arange(120), np.nan)
    return table.assign(ward=np.where(who < 9, "a", "b"), lone=lone, ill=np.take(labels, who % 2))


def test_a_site_tells_nothing_that_few_patients_have_however_many_visits():
    told = source_of(patients([0, 1]), group_column="id").rows.told(slice(None), 5)
    assert forms.categories(told) == {"name": [], "ward": ["a", "b"]}
    assert told["lone"].isna().all() and told["age"].notna().all()


def visits(count):
    who, random = np.arange(max(48, 8 * count)) % count, np.random.default_rng(0)
    table = pd.DataFrame({"who": [f"doe {n}" for n in who], "pulse": random.normal(size=len(who))})
    return table.assign(
        ward=random.choice(["a", "b", "c"], len(who)),
        student=random.choice(["no", "yes"], len(who)),
        ill=random.integers(2, size=len(who)),
    )


@pytest.mark.parametrize(
    "table",
    [
        visits(21),
        visits(2).rename(columns={"who": "Last Name"}),
        visits(2).rename(columns={"who": "patient_mrn"}),
        visits(12).rename(columns={"who": "E-mail address"}),
        visits(21).rename(columns={"who": "self"}),
        visits(6).assign(born=1950 + np.arange(48) % 6),
        visits(6).assign(born=np.where(np.arange(48) < 40, 1950 + np.arange(48) % 3, np.nan)),
        visits(6).assign(ill=np.arange(48) % 2),
    ],
    ids=["many", "two", "number", "address", "self", "birthday", "gaps", "label"],
)
def test_no_name_leaves_without_a_group_column(table):
    rows, name = source_of(table).rows, table.columns[0]
    for own in (slice(None), np.arange(len(table) * 3 // 4)):
        told = forms.categories(rows.told(own, 5))
        assert told[name] == [] and told["student"] == ["no", "yes"]
    vouched = source_of(table, categorical_columns=name).rows.told(slice(None), 5)
    assert forms.categories(vouched)[name] == sorted(set(table[name]))


def test_the_server_says_which_column_no_site_names():
    told = forms.categories(source_of(visits(21)).rows.told(slice(None), 5))
    network = types.SimpleNamespace(ask_all=lambda names, *_: dict.fromkeys(names, told))
    (note,) = preparing._notes_on_categories(network, ["east", "west"])
    assert note.startswith("'who' is not used") and "--categorical_columns" in note


@pytest.mark.parametrize("flags", [{}, {"drop_columns": "id,name"}])
def test_persons_are_counted_without_a_group_column_where_a_column_gives_them(flags):
    table = patients(["cold", "flu"]).assign(disease="usual")
    table.loc[table["id"] == 3, ["disease", "ill"]] = "rare"
    source = source_of(table, **flags)
    told = source.rows.told(slice(None), 5)
    assert forms.categories(told)["disease"] == ["usual"]
    assert source.form["classes"] == ["cold", "flu"]
    assert told["lone"].isna().all() and told["age"].notna().all()


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        (["no", "yes"], {}, "labels differ: 0, 1 at a but no, yes at b"),
        (["no", "yes"], {"positive_label": "1"}, "labels differ"),
        ([2, 3], {}, "labels differ"),
        ([0, 1], {"positive_label": "yse"}, "does not part the sites' classes"),
        ([0, 1], {"positive_label": ">1"}, "report 1 of the two or more classes"),
        ([0, 1], {"drop_columns": "nmae"}, "No site has a column 'nmae'"),
    ],
)
def test_labels_and_names_that_do_not_fit_stop_the_run(labels, flags, message):
    a, b = (source_of(patients(own), **flags) for own in ([0, 1], labels))
    with pytest.raises(InputError, match=message):
        forms.agreed({"a": a.form, "b": b.form}, a.options, is_ruled=preparing.is_ruled(a.options))


def test_an_algorithm_that_is_not_built_in_is_not_imported_without_consent(tmp_path):
    path, data = invite(tmp_path), sites.write_tables(tmp_path / "data")
    content = json.loads(path.read_bytes())
    content["terms"]["flags"]["algorithm"] = ["their_rule:Rule"]
    path.write_text(json.dumps(content))
    code = "import federated\nopen('imported', 'w').close()\nclass Rule(federated.Algorithm): ..."
    (tmp_path / "their_rule.py").write_text(code)
    flags = f"--join={path}", f"--data={data}/east.csv", "--preview"
    assert_one_line(call("site", tmp_path, *flags), "give --allow=their_rule:Rule")
    assert not (tmp_path / "imported").exists()
    assert call("site", tmp_path, *flags, "--allow=their_rule:Rule").returncode == 0
    assert (tmp_path / "imported").exists()


def answers_of(folder, **flags):
    invitation = Invitation.read(invite(folder, **flags))
    data = sites.write_tables(folder / "data") / "east.csv"
    source = Source(invitation, terms.options_of(invitation.terms, ()), data, None)
    answers = Answers(source, folder, invitation.run, "ours", is_secure=False)
    form = wire.dumps(source.form | {"is_ruled": False})
    context = {"form": wire.digest(form)}
    answers({"kind": "keep", "files": [form], "context": context, "token": "ours"})
    return answers, context


def test_a_site_gives_no_rows_and_loads_no_code(tmp_path):
    answers, context = answers_of(tmp_path)
    assert sum(answers({"kind": "sizes", "context": context, "token": "ours"}).own) == 60
    with pytest.raises(InputError, match="asked for rows"):
        answers(
            {"kind": "report", "call": wire.Call("cells", []), "context": context, "token": "ours"}
        )
    with pytest.raises(InputError, match="another folder or other rows"):
        answers({"kind": "sizes", "context": context, "token": "that of another site"})
    with pytest.raises(KeyError):
        wire.loads(wire.dumps(wire.Call(print, [])))
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(
        tmp_path / "m.keras"
    )
    files = {"model": (tmp_path / "m.keras").read_bytes(), "training": wire.dumps({}), "ready": b""}
    context |= {role: wire.digest(content) for role, content in files.items()}
    with pytest.raises(InputError, match=r"(?i)lambda"):
        answers(
            {"kind": "keep", "files": list(files.values()), "context": context, "token": "ours"}
        )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data=digits", "--data is for each site to give"),
        ("--algorithm=dmsgd", "has no server"),
        ("--privacy=fixed(epsilon=8)", "rows(epsilon=4)"),
        ("--seeds=2", "one seed"),
        ("--quorum=3", "a quorum of 3"),
        ("--address=0.0.0.0:9092", "no HOST:PORT that sites can reach"),
    ],
)
def test_a_server_refuses_before_it_invites(flag, message, tmp_path):
    assert_one_line(call("server", tmp_path, "--sites=a,b", "--output_dir=run", flag), message)
    assert not (tmp_path / "run").exists()


@given(
    arrays.arrays(
        st.sampled_from(["f4", "f8", "i4", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    st.text(),
)
def test_values_arrive_as_they_were(array, text):
    back = wire.loads(wire.dumps({text: [array, text, None]}))[text]
    assert back[1:] == [text, None]
    np.testing.assert_array_equal(back[0], array, strict=True)


@given(st.integers(1, 100), st.sampled_from([3, 5000]), st.integers(-3, 8))
def test_the_sum_of_whole_numbers_is_the_arrays_sum_for_any_size_of_client(count, size, exponent):
    values = np.random.default_rng(count).normal(0, 10.0**exponent, (count, size)).astype("f4")
    total = sum(fixed_point.encode([one]) for one in values)
    (found,) = fixed_point.decode(total, [values[0]])
    np.testing.assert_allclose(found, values.sum(axis=0, dtype="f8"), rtol=1e-7, atol=count * 1e-8)
