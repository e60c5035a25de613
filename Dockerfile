# UNTESTED: this file has been linted, but never built or run. docs/start/install.md has the steps.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/effectgate-cli --root /installed

FROM debian:bookworm-slim
# Debian drops a package's old versions, so a pin would break the build at the next security fix.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 effectgate \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/effectgate --shell /usr/sbin/nologin effectgate \
    && install -d -o effectgate -g effectgate -m 0700 /var/lib/effectgate
COPY --from=build /installed/bin/effectgate /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/effectgate/

USER 10001:10001
ENV EFFECTGATE_CONFIG=/etc/effectgate/effectgate.yaml
# The configuration's `data` must name it.
VOLUME /var/lib/effectgate
WORKDIR /var/lib/effectgate
EXPOSE 7710
ENTRYPOINT ["effectgate"]
# The default is loopback, which no published port reaches.
CMD ["serve", "--listen", "0.0.0.0:7710"]
