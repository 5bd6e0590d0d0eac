"""The server's metrics, in Prometheus' format. They start from zero when the replica does."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from tabtide.deployment.requests import RequestHandler


class ServerMetrics(Collector):
    """Requests and their latency, batches, rows, labels and alerts."""

    def __init__(self, handler: RequestHandler) -> None:
        self._handler = handler
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "tabtide_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "tabtide_request_seconds", "Time in the replica.", ["route"], registry=registry
        )
        self.batch_requests = Histogram(
            "tabtide_batch_requests",
            "Requests in each batch.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self.labels = Counter("tabtide_labels", "Labels taken.", ["outcome"], registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[CounterMetricFamily]:
        """The counts that the request handler keeps."""
        rows = CounterMetricFamily("tabtide_rows", "Rows predicted.", labels=["outcome"])
        for outcome in ("new", "repeated", "changed"):
            rows.add_metric([outcome], self._handler.row_counts[outcome])
        yield rows
        alerts = CounterMetricFamily(
            "tabtide_alert_rows", "Rows under an alert.", labels=["column", "kind"]
        )
        for labels, count in dict(self._handler.alert_counts).items():
            alerts.add_metric(labels, count)
        yield alerts

    def text(self) -> bytes:
        """The page that Prometheus scrapes."""
        return generate_latest(self._registry)
