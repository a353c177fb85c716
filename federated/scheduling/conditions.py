"""How fast and how reliable the clients are."""

from federated.configured import Configured
from tfgda.errors import InputError, check_count, check_flag, check_number

_MAX_STALENESS, _PERIOD = 20, 3600.0


class Conditions(Configured):
    """Gives a run a simulated clock, and clients that are slow, absent or late. Times are seconds.

    >>> Conditions(dropout=0.1, speed_sigma=1.0, deadline=30).deadline
    30.0

    Args:
        availability: the share of each `period` for which a client is online, at its own hours.
        period: by default an hour.
        dropout: the chance that a client which has started never reports.
        least_work: each client takes a uniform share of its steps, from this to 1, in each round.
        step_seconds: of a local step, on the median client.
        speed_sigma: each client's times are multiplied by its own log-normal factor with this σ.
        download_mbps: megabits a second, on the median client.
        upload_mbps: the same.
        latency: of each of a round's two messages.
        deadline: how long after its download a client's report still counts.
        partial_work: whether a client that would be late sends the steps that it can finish.
        buffer: makes rounds asynchronous, as in FedBuff (Nguyen et al., 2022).
            `clients_per_round` are always at work, and the server steps at so many reports.
        max_staleness: with a `buffer`: the most rounds that a report's model may be behind.
            The server keeps so many models. By default 20.
    """

    def __init__(
        self,
        *,
        availability: float = 1.0,
        period: float | None = None,
        dropout: float = 0.0,
        least_work: float = 1.0,
        step_seconds: float = 0.1,
        speed_sigma: float = 0.0,
        download_mbps: float = 20.0,
        upload_mbps: float = 5.0,
        latency: float = 0.05,
        deadline: float | None = None,
        partial_work: bool = False,
        buffer: int | None = None,
        max_staleness: int | None = None,
    ) -> None:
        def positive(name: str, value: float) -> float:
            return check_number(name, value, positive=True)

        for name, given, needs, present in (
            ("period", period is not None, "an availability below 1", availability != 1),
            ("partial_work", partial_work, "a deadline", deadline is not None),
            ("max_staleness", max_staleness is not None, "a buffer", buffer is not None),
        ):
            if given and not present:
                raise InputError(f"{name} has no effect without {needs}. Give that, or drop it.")
        self.availability = check_number("availability", availability, 1, positive=True)
        self.period = positive("period", _PERIOD if period is None else period)
        self.dropout = check_number("dropout", dropout, 0.99)
        self.least_work = check_number("least_work", least_work, 1)
        self.step_seconds = positive("step_seconds", step_seconds)
        self.speed_sigma = check_number("speed_sigma", speed_sigma, 10)
        self.download_mbps = positive("download_mbps", download_mbps)
        self.upload_mbps = positive("upload_mbps", upload_mbps)
        self.latency = check_number("latency", latency)
        self.deadline = None if deadline is None else positive("deadline", deadline)
        self.partial_work = check_flag("partial_work", partial_work)
        self.buffer = None if buffer is None else check_count("buffer", buffer)
        stalest = _MAX_STALENESS if max_staleness is None else max_staleness
        self.max_staleness = check_count("max_staleness", stalest, 0, 1000)

    @property
    def _loses_clients(self) -> bool:
        return self.availability < 1 or self.dropout > 0 or self.deadline is not None

    @property
    def _varies_work(self) -> bool:
        return self.least_work < 1 or self.partial_work
