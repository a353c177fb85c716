import pytest

import federated
from helpers import classifier, population

pytestmark = [pytest.mark.once, pytest.mark.slow, pytest.mark.usefixtures("quick_lowering")]


class CountsOnItself(federated.Algorithm):
    rounds = 0

    def update_server(self, server, cohort):
        self.rounds += 1
        return server.cloud - cohort.pseudo_gradient / self.rounds, ()


class DividesByZero(federated.Algorithm):
    def update_client(self, client, training):
        return (), 1 / (client.round - 1)


class Climbs(federated.Algorithm):
    def update_server(self, server, cohort):
        return server.cloud + cohort.pseudo_gradient, ()


class CountsPadding(federated.Algorithm):
    def gradient(self, client, step):
        return step.gradient(step.weights) * (step.batch.mask.shape[0] / 4)


def test_a_sound_algorithm_passes_and_is_told_what_it_combines_with():
    lines = federated.conformance.check(federated.Scaffold())
    assert {"resumes", "combines with a secure sum"} <= set(lines)
    refused = [line.split(":")[0].removeprefix("refuses ") for line in lines if "refuses" in line]
    assert refused == ["privacy", "a robust rule", "a norm bound", "a buffer"]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (CountsOnItself, "traced once"),
        (DividesByZero, "not finite"),
        (Climbs, "Check the signs"),
        (CountsPadding, "pad a short batch"),
    ],
)
def test_a_fault_is_found_and_named(kind, message):
    with pytest.raises(AssertionError, match=message):
        federated.conformance.check(kind())


@pytest.mark.parametrize("name", ["server_update", "update_sever"])
def test_a_misnamed_hook_gets_a_warning_and_a_helper_none(name):
    kind = type("Mine", (federated.FedAvg,), {name: lambda *_: None, "velocity": lambda *_: None})
    with pytest.warns(UserWarning, match=f"Mine.{name} .* Did you mean update_server") as caught:
        federated.Simulation(classifier(), kind(), population(4))
    assert not any("velocity" in str(one.message) for one in caught)
