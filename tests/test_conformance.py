import pytest

import federated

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


def test_a_sound_algorithm_passes():
    assert "resumes" in federated.conformance.check(federated.Scaffold())


@pytest.mark.parametrize(
    ("kind", "message"),
    [(CountsOnItself, "traced once"), (DividesByZero, "not finite"), (Climbs, "Check the signs")],
)
def test_a_fault_is_found_and_named(kind, message):
    with pytest.raises(AssertionError, match=message):
        federated.conformance.check(kind())
