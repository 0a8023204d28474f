"""Sends records out as OpenTelemetry logs. The SDK takes the endpoint and the rest from its usual variables."""

from datetime import datetime

import msgspec
from opentelemetry._logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

_WAITING = 50_000
"""Records that may wait for the collector. The archive never waits for it, so beyond this the SDK drops the oldest."""


class LogExport:
    """Each record becomes a log whose body is its JSON text, with the fields that a collector would route by."""

    def __init__(self) -> None:
        self._provider = LoggerProvider(Resource.create({"service.name": "toolcrib"}), shutdown_on_exit=False)
        self._provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(), max_queue_size=_WAITING))
        self._logger = self._provider.get_logger("toolcrib.audit")

    def send(self, lines: list[bytes]) -> None:
        for line in lines:
            record = msgspec.json.decode(line)
            attributes = {"k8s.namespace.name": record["namespace"], "log.record.uid": record["id"]}
            self._logger.emit(
                timestamp=max(0, int(datetime.fromisoformat(record["time"]).timestamp() * 1e6) * 1000) % 2**63,
                event_name=f"toolcrib.{record['event']}",
                severity_number=SeverityNumber.ERROR if record["event"] == "loss" else SeverityNumber.INFO,
                body=line.decode(),
                attributes=attributes | ({"gen_ai.tool.name": record["tool"]} if "tool" in record else {}),
            )

    def close(self) -> None:
        self._provider.shutdown()
