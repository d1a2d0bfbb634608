"""Times made-up requests with the real OpenTelemetry SDK, which its usual variables set up."""

import sys

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource


def main(version: str) -> None:
    """Records 3,000 requests of 18.5 ms on average, and 3 failures, in three exports."""
    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    provider = MeterProvider([reader], Resource.create({"service.version": version}))
    timings = provider.get_meter("db").create_histogram("db.client.operation.duration", "ms")
    attributes = {"server.address": "db-1.internal", "db.operation.name": "SELECT", "k8s.pod.name": version}
    # The range grows, so that an exponential histogram changes its scale between exports.
    for shortest, longest in [(7.0, 8.0), (1.0, 15.0), (0.5, 79.5)]:
        for _ in range(500):
            timings.record(shortest, attributes)
            timings.record(longest, attributes)
        timings.record(5000.0, {**attributes, "error.type": "timeout", "db.response.status_code": "57014"})
        provider.force_flush()
    provider.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
