# From the repository's root:
#   docker build -f deploy/docker/Dockerfile --target collector -t patchwatch:0.3.0 .
#   docker build -f deploy/docker/Dockerfile --target agent -t patchwatch-agent:0.3.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p patchwatch -p patchwatch-agent

FROM debian:bookworm-slim AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/

# It stays root, since a container's added capabilities reach no other user.
FROM base AS agent
COPY --from=build /source/target/release/patchwatch-agent /usr/bin/
VOLUME /var/lib/patchwatch-agent
ENTRYPOINT ["patchwatch-agent"]

# It has no Postgres of its own: set PATCHWATCH_DATABASE_URL.
FROM base AS collector
RUN useradd --uid 10001 --create-home --home-dir /var/lib/patchwatch patchwatch
COPY --from=build /source/target/release/patchwatch /usr/bin/
USER 10001
ENV PATCHWATCH_LISTEN=0.0.0.0:7741
EXPOSE 7741
ENTRYPOINT ["patchwatch"]
CMD ["serve"]
