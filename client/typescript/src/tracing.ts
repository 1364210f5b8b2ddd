/** Carries the trace to and from the server, if the application has OpenTelemetry. */

import { createRequire } from "node:module";
import type * as OpenTelemetry from "@opentelemetry/api";

const otel = loadIfInstalled();

function loadIfInstalled(): typeof OpenTelemetry | undefined {
  try {
    return createRequire(import.meta.url)("@opentelemetry/api") as typeof OpenTelemetry;
  } catch {
    return undefined;
  }
}

/** `traceparent` and `tracestate` of the active span; empty if there is none. */
export function traceHeaders(): Record<string, string> {
  const span = otel?.trace.getActiveSpan()?.spanContext();
  if (!span || !otel?.isSpanContextValid(span)) return {};
  // Written out, as the application's propagator may speak another format than the server's.
  const flags = span.traceFlags.toString(16).padStart(2, "0");
  const traceparent = `00-${span.traceId}-${span.spanId}-${flags}`;
  const tracestate = span.traceState?.serialize();
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

/** Runs a call in a span of its own, under the server's span for it. */
export function inCallSpan<T extends { isError: boolean }>(
  call: { tool: string; traceparent: string; tracestate: string },
  run: () => Promise<T>,
): Promise<T> {
  if (!otel || !call.traceparent) return run();
  const [, traceId = "", spanId = "", flags = ""] = call.traceparent.split("-");
  const parent = otel.trace.setSpanContext(otel.ROOT_CONTEXT, {
    traceId,
    spanId,
    traceFlags: parseInt(flags, 16),
    traceState: otel.createTraceState(call.tracestate),
    isRemote: true,
  });
  const options = { kind: otel.SpanKind.SERVER, attributes: { "gen_ai.tool.name": call.tool } };
  const tracer = otel.trace.getTracer("toolfan");
  return tracer.startActiveSpan(`run ${call.tool}`, options, parent, async (span) => {
    try {
      const answer = await run();
      // Without the error's text, which may quote the input.
      if (answer.isError) span.setStatus({ code: otel.SpanStatusCode.ERROR });
      return answer;
    } finally {
      span.end();
    }
  });
}
