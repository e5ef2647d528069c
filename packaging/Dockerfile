FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin beckon-relay --bin beckon

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --system --user-group beckon \
 && install -d -o beckon -g beckon -m 700 /var/lib/beckon
COPY --from=build /source/target/release/beckon-relay /source/target/release/beckon /usr/local/bin/
USER beckon
ENV BECKON_DATA_DIR=/var/lib/beckon/relay BECKON_HOME=/var/lib/beckon/cli
VOLUME /var/lib/beckon
EXPOSE 8080 8081 8082 9505 50001
HEALTHCHECK CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://localhost:8082/healthz"]
CMD ["beckon-relay"]
