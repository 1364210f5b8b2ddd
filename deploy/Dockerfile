# From the repository's root: docker build -f deploy/Dockerfile -t toolfan:0.1.0 .

# SQLite and ring need a C compiler, which this image has.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked -p toolfan -p toolfan-python \
    && install -s target/release/toolfan /usr/local/bin/toolfan \
    && install -s target/release/libtoolfan_python.so /usr/local/lib/

# The example worker of the compose file.
FROM python:3.13-slim-bookworm AS example-worker
RUN --mount=type=bind,source=.,target=/source,rw \
    --mount=type=bind,from=build,source=/usr/local/bin/toolfan,target=/tmp/toolfan \
    --mount=type=bind,from=build,source=/usr/local/lib/libtoolfan_python.so,target=/tmp/core.so \
    TOOLFAN_BIN=/tmp/toolfan TOOLFAN_CORE_BIN=/tmp/core.so \
    pip install --no-cache-dir /source/client/python \
    opentelemetry-sdk opentelemetry-exporter-otlp-proto-http
COPY deploy/compose/worker.py /worker.py
USER 65532:65532
CMD ["python", "/worker.py"]

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 0700 /var/lib/toolfan
COPY --from=build /usr/local/bin/toolfan /usr/local/bin/toolfan
USER 65532:65532
ENV TOOLFAN_LISTEN=0.0.0.0:50051 TOOLFAN_ADMIN_LISTEN=0.0.0.0:9464 TOOLFAN_DATA_DIR=/var/lib/toolfan
# A new volume takes the folder's owner and mode. With NATS it stays empty.
VOLUME /var/lib/toolfan
EXPOSE 50051 9464
# tini reaps what MCP servers and commands leave behind.
ENTRYPOINT ["tini", "--", "toolfan"]
CMD ["serve"]
