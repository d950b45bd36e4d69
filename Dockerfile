# One image for each program: docker build --target <program> --tag <name> .
# `make images` builds the same images without a daemon.
FROM docker.io/library/rust:1.95-bookworm AS build
# Such as consumergroup-controller/msk.
ARG FEATURES=""
WORKDIR /weir
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/weir/target \
    cargo build --workspace --exclude e2e --bins --release --locked --features "$FEATURES" && \
    for program in $(find target/release -maxdepth 1 -type f -executable); do \
        image/root.sh "$program" /etc/ssl/certs/ca-certificates.crt "/roots/$(basename "$program")" || exit; \
    done

FROM scratch AS base
USER 65532:65532
ENV PATH=/app
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt

FROM base AS consumergroup-controller
COPY --from=build /roots/consumergroup-controller /
ENTRYPOINT ["/app/consumergroup-controller"]

FROM base AS consumergroup-dispatcher
COPY --from=build /roots/consumergroup-dispatcher /
ENTRYPOINT ["/app/consumergroup-dispatcher"]

FROM base AS containersource-controller
COPY --from=build /roots/containersource-controller /
ENTRYPOINT ["/app/containersource-controller"]

FROM base AS functionmesh-controller
COPY --from=build /roots/functionmesh-controller /
ENTRYPOINT ["/app/functionmesh-controller"]

FROM base AS nats-trigger-controller
COPY --from=build /roots/nats-trigger-controller /
ENTRYPOINT ["/app/nats-trigger-controller"]

FROM base AS streamprocessor-controller
COPY --from=build /roots/streamprocessor-controller /
ENTRYPOINT ["/app/streamprocessor-controller"]

FROM base AS streamprocessor-engine
COPY --from=build /roots/streamprocessor-engine /
ENTRYPOINT ["/app/streamprocessor-engine"]

FROM base AS streamprocessor-inbound
COPY --from=build /roots/streamprocessor-inbound /
ENTRYPOINT ["/app/streamprocessor-inbound"]
