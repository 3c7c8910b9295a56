"""What Prometheus is told. It is open to all who can connect, so it has no finding and no group."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from vitrail.files import Json


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: Json = {"namespace": "vitrail", "registry": self.registry}
        self.requests = Counter("requests", "Calls of /v1/predict", ["status"], **own)
        self.seconds = Histogram("request_seconds", "Of answered calls", **own)
        self.waiting = Gauge("requests_waiting", "Calls not yet answered", **own)
        self.champion = Gauge("champion_version", "0 if there is none", **own)
        self.predictions = Counter("predictions", "Cases logged", ["model", "role"], **own)
        self.flagged = Counter("flagged", "Cases in doubt", ["model", "flag"], **own)
        self.batches = Histogram(
            "batch_cases", "Scored at once", buckets=(1, 2, 4, 8, 16, 64), **own
        )
        self.shadow_skipped = Counter("shadow_skipped", "Cases that a shadow missed", **own)
        self.hospital = Counter(
            "hospital_events", "Instances, cases and messages", ["event"], **own
        )
        self.backlog = Gauge("hospital_backlog", "Files waiting", ["queue"], **own)

    def scored(self, rows: Sequence[Json]) -> None:
        self.batches.observe(len(rows))
        for row in rows:
            self.predictions.labels(row["model"], row["role"]).inc()
            for flag in ("abstain", "unfamiliar"):
                if row["record"]["results"][flag]:
                    self.flagged.labels(row["model"], flag).inc()
