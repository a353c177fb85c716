"""The parts of a table's study, each against scikit-learn, a closed form or a count of pairs."""

import itertools

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model, metrics

import federated
from federated import sums
from federated.data import giveaways, label_sums, sources
from federated.data.rows import Reading
from federated.linear import losses, model, solver
from federated.linear.search import OWN_BIAS, OWN_SLOPES, Search
from federated.study import calibration_curve, intervals
from federated.study.scores import Scoring
from tfgda import InputError, survival

pytestmark = pytest.mark.once
SEEDS = st.integers(0, 2**31)
QUICK = settings(max_examples=25, deadline=None, derandomize=True)
BINARY = Scoring("accuracy", 1)


def outcomes(time, event):
    return np.array(list(zip(time, event, strict=True)), survival.OUTCOME)


def sites_of(x, targets, owners, folds):
    def examples(rows):
        return solver.Examples(x[rows], targets[rows], np.ones(len(rows)), folds[rows], rows)

    return sums.Sites(examples(np.flatnonzero(owners == one)) for one in np.unique(owners))


def solved(x, targets, loss, width, penalty):
    start = solver.Solution(np.zeros((1, 1, targets.shape[1])), np.zeros((x.shape[1], 1, width)))
    # Sorted, so that the sites differ as much as they can.
    sites = sites_of(x, targets, np.argsort(np.argsort(x[:, 0])) // 70, np.full(len(x), -1))
    found, _ = solver.solve(sites, loss, np.full(x.shape[1], penalty), start)
    return found.kernel[:, 0], found.bias[0, 0]


def test_the_sites_sums_give_the_pooled_ridge_and_logistic_regressions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4))
    y = x @ rng.normal(size=4) + rng.normal(size=300)
    kernel, _ = solved(x, y[:, None], losses.squared, 1, 3.0)
    assert kernel[:, 0] == pytest.approx(linear_model.Ridge(3).fit(x, y).coef_, abs=2e-3)
    classes = np.digitize(y, [-1, 1])
    kernel, _ = solved(x, np.eye(3)[classes], losses.cross_entropy, 3, 3.0)
    pooled = linear_model.LogisticRegression(C=1 / 3, tol=1e-8, max_iter=999).fit(x, classes)
    assert pytest.approx(pooled.coef_, abs=1e-2) == kernel.T


def test_hazards_recover_a_known_effect_under_censoring():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    time, censoring = rng.exponential(np.exp(-0.8 * x[:, 0])), rng.exponential(1, 4000)
    y, ends = outcomes(np.minimum(time, censoring), time < censoring), np.linspace(0.02, 2, 100)
    targets = survival.targets(y, ends)
    kernel, bias = solved(x, targets.astype(float), losses.hazards, 1, 1e-3)
    assert kernel[:, 0] == pytest.approx([0.874, 0.050], abs=0.02)  # by lifelines' Cox model
    assert survival.curves(bias[None])[0] == pytest.approx(np.exp(-ends), abs=0.03)
    logits = rng.normal(size=targets.shape).astype("float32")
    in_keras = keras.ops.convert_to_numpy(survival.loss(targets, logits))
    assert in_keras == pytest.approx(losses.hazards(logits, targets)[0], rel=1e-4, abs=1e-6)


def test_an_interval_holds_its_end_and_counts_the_share_that_was_survived():
    y = outcomes([0, 2, 2, 3, 9], [True, True, False, False, True])
    assert survival.targets(y, [2, 6]).tolist() == [[-1, 0], [-1, 0], [1, 0], [1, 0.25], [1, 1]]
    events = outcomes(np.repeat([0.07, 538, 1200], 5), [True] * 15)
    assert label_sums.interval_ends(sums.Sites(np.split(events, 5))) == [0.07, 540, 1200]


@pytest.mark.parametrize(
    ("bias", "slope", "own"), [(0, 0, None), (2, 0, OWN_BIAS), (2, 1, OWN_SLOPES)]
)
def test_sites_get_weights_of_their_own_only_as_far_as_they_differ(bias, slope, own):
    rng = np.random.default_rng(1)
    x, owners = rng.normal(size=(600, 3)) + 1, np.arange(600) % 6
    biases, slopes = bias * rng.normal(size=6), 1 + slope * rng.normal(size=6)
    truth = biases[owners] + slopes[owners] * x[:, 0]
    y = truth + rng.normal(size=600) / 2
    search = Search(
        sites_of(x, y[:, None], owners, np.arange(600) % 5), losses.squared, (3, 1, 1), 5
    )
    search.personalize(sums.Sites(np.full(100, at) for at in range(6)), 6)
    assert search.best.own == own
    inputs = np.column_stack([x, owners + 1]) if own else x
    saved = model.as_keras(search.weights(-1))(inputs.astype("float32"))
    assert np.abs(keras.ops.convert_to_numpy(saved)[:, 0] - truth).mean() < 0.1


@QUICK
@given(SEEDS)
def test_scores_from_the_sites_counts_are_those_of_the_pooled_rows(seed):
    rng = np.random.default_rng(seed)
    y, weights = rng.permutation(np.arange(60) % 3), rng.integers(1, 4, 60)
    predicted = rng.dirichlet(np.ones(3), 12)[rng.integers(12, size=60)]  # with ties
    how, parts = Scoring("accuracy", ranks_all=True), np.split(np.arange(60), [1, 20])
    found = how.figures(
        sums.total([how.report(y[at], predicted[at], weights[at, None]) for at in parts])
    )
    pair = np.eye(3)[y], predicted
    assert found == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted.argmax(1), sample_weight=weights),
            "auroc": metrics.roc_auc_score(*pair, sample_weight=weights),
            "auprc": metrics.average_precision_score(*pair, sample_weight=weights),
        }
    )


@QUICK
@given(SEEDS)
def test_the_c_index_counts_harrells_pairs_with_ties(seed):
    rng = np.random.default_rng(seed)
    time, event, risk = rng.integers(8, size=40), rng.random(40) < 0.6, rng.integers(11, size=40)
    weights, ordered, pairs = rng.integers(3, size=(40, 2)), 0, 0
    for i, j in itertools.permutations(range(40), 2):
        if event[i] and (time[i] < time[j] or (time[i] == time[j] and not event[j])):
            pairs += weights[i] * weights[j]
            ordered += weights[i] * weights[j] * (np.sign(risk[i] - risk[j]) + 1) / 2
    found = survival.concordance(outcomes(time, event), risk, weights)
    assert np.array(found) == pytest.approx(np.array([ordered, pairs]))


def site(y, predictions, units=None, folds=None):
    folds = np.zeros(len(y), int) if folds is None else folds
    by_fold = {
        name: [{f: own[folds == f] for f in set(folds)}] for name, own in predictions.items()
    }
    return intervals.Tested(y, np.arange(len(y)) if units is None else units, folds, by_fold)


def test_an_interval_is_as_wide_as_its_patients_allow_and_a_difference_is_paired():
    errors, how = np.random.default_rng(0).uniform(1, 2, 200), Scoring("mae")
    # Five visits that say the same are worth one, also at five sites.
    predictions = {"a": np.repeat(errors, 5), "b": np.repeat(errors, 5) + 0.01}
    visits = [{name: own[at::5] for name, own in predictions.items()} for at in range(5)]
    _, found = intervals.estimate([site(np.zeros(200), own) for own in visits], how)
    low, high = intervals.bounds(found["a"].draws)
    assert (high - low) / 2 == pytest.approx(1.96 * errors.std() / 200**0.5, rel=0.1)
    gain = intervals.difference(found["b"], found["a"])
    assert intervals.bounds(gain.draws) == pytest.approx((0.01, 0.01))


def test_two_models_that_are_as_good_seldom_get_a_verdict():
    verdicts = []
    for seed in range(100):
        rng, y = np.random.default_rng(seed), np.arange(60) % 3 == 0
        noisy = {name: np.outer(y + rng.normal(size=60), [-1, 1]) for name in "ab"}
        _, found = intervals.estimate([site(1 * y, noisy)], BINARY)
        low, high = intervals.bounds(intervals.difference(found["a"], found["b"]).draws)
        verdicts.append(low > 0 or high < 0)
    assert 1 <= sum(verdicts) <= 11


def test_two_patients_get_no_interval_and_folds_are_not_ranked_against_each_other():
    y, folds = np.array([1, 1] + [0] * 38), np.arange(40) // 10
    constant = np.outer(folds, [-1.0, 1])
    support, found = intervals.estimate([site(y, {"a": constant}, folds=folds)], BINARY)
    assert support.lack(BINARY) == (2, "positive")
    assert (found["a"].score, len(found["a"].draws)) == (0.5, 0)


def test_the_calibration_curve_shows_a_model_that_is_too_sure():
    rng = np.random.default_rng(0)
    told = rng.random(20_000)
    y, predicted = 1 * (rng.random(20_000) < 0.25 + told / 2), np.column_stack([1 - told, told])
    curve = calibration_curve.curve(calibration_curve.report(BINARY, y, predicted, ()))
    assert curve.observed == pytest.approx(0.25 + curve.predicted / 2, abs=0.03)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"age": rng.normal(1e9, 3, 200), "stage": rng.integers(5, size=200)}
    return pd.DataFrame({"site": np.arange(200) % 20, **columns, "ward": rng.choice([*"abc"], 200)})


def load(table, **more):
    return federated.data.load(table, client_column="site", label_column="stage", **more)


def test_the_encoding_from_sums_is_that_of_the_pooled_training_rows(table):
    table.loc[table["site"] == 3, "age"] = np.nan
    table["part"] = np.where(table.index < 150, "Training", "TEST")
    table.loc[199, "ward"] = "only in the test rows"
    age, ward = load(table, validation_share=0).table_encoding.get_config()
    known = table["age"][:150]
    assert (age["mean"], age["scale"]) == pytest.approx((known.mean(), known.std(ddof=0)), 1e-7)
    assert (age["categories"], ward["categories"]) == ([""], [*"abc"])


@pytest.mark.parametrize(
    ("name", "words"),
    [("split", ("train", "test")), ("Set", (" TRAIN_0", "test_0")), ("is_test", (False, True))],
)
def test_a_column_that_gives_the_split_is_that_and_no_feature(table, name, words):
    table[name] = np.where(table.index < 160, *words)
    data = load(table)
    assert sum(len(y) for _, y in data.test.values()) == 40
    assert data.table_encoding.names == ["age", "ward"]
    table["other split"] = np.where(table.index < 100, "train", "test")
    with pytest.raises(InputError, match="unlike splits"):
        load(table)
    assert load(table, split_column=name).table_encoding.names == ["age", "ward"]


def test_a_laboratory_test_is_no_split_an_age_no_id_and_a_numbered_answer_no_quantity(table):
    table = table.assign(test=table.index % 2).rename(columns={"age": "age_at_index"})
    table["ward"] = table["ward"].map({"a": "1. Eye", "b": "2. Skin", "c": "3. Day care"})
    assert load(table).table_encoding.names == ["age_at_index", "test", "ward"]


@pytest.mark.parametrize(
    ("rule", "stages"), [(">0", {1, 2, 3, 4}), ("<= 1", {0, 1}), ("3, 4.0", {3, 4}), ("2", {2})]
)
def test_a_rule_makes_two_classes(table, rule, stages):
    data = load(table, positive_label=rule)
    count = sum(
        y.sum() for part in (data.train, data.validation, data.test) for _, y in part.values()
    )
    assert (data.class_names, count) == (["0", "1"], table["stage"].isin(stages).sum())


@pytest.mark.parametrize("count", [4, 20])
def test_with_the_clients_as_groups_whole_clients_are_tested(table, count):
    data = load(table.assign(site=table["site"] % count), group_column="site")
    assert len(data.test) == max(count // 5, 1)
    assert not data.test.keys() & {*data.train, *data.validation}
    assert data.validation and (data.validation.keys() <= data.train.keys()) == (count == 4)


def test_a_text_that_repeats_is_in_one_split(table):
    table["text"] = [f"note {row % 67}" for row in table.index]
    data = load(table, text_column="text")
    train, test = (
        {text for x, _ in part.values() for text in x} for part in (data.train, data.test)
    )
    assert test and not train & test


def test_the_columns_that_give_the_label_away_are_named(table):
    rng = np.random.default_rng(1)
    table["ill"] = ill = table.index % 25 == 0
    table["days_in_bed"] = ill * rng.lognormal(0, 3, 200)
    table["date_of_death"] = np.where(ill, "2020-01-03", "")
    table["outcome"] = np.where(ill, "dead", rng.choice(["home", "ward"], 200))
    table["marker"] = ill + rng.normal(size=200)
    rows = sources.read(table, None, Reading("site", "ill"))
    found = giveaways.find(rows, np.split(np.arange(200), 4))
    assert found.keys() == {"days_in_bed", "date_of_death", "outcome"}
    table["cost"] = rng.lognormal(0, 4, 200)  # of which one row is nearly all
    assert not giveaways.find(sources.read(table, None, Reading("site", "cost")), [np.arange(200)])
