"""A worker with one read and one write, whose spans join the server's."""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import toolfan

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

worker = toolfan.Worker()
notes: dict[str, str] = {}


@worker.write(resources={"notes": "title"})
def save_note(title: str, text: str) -> None:
    """Keep a note in this worker's memory."""
    notes[title] = text


@worker.read(resources={"notes": "title"})
def read_note(title: str) -> str:
    """Read a note that was saved."""
    if title not in notes:
        raise toolfan.ToolError("There is no such note.")
    return notes[title]


worker.run()
