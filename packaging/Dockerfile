FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin beckon-relay --bin beckon

FROM debian:bookworm-slim
RUN useradd --system --user-group beckon && install -d -o beckon -g beckon -m 700 /var/lib/beckon
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/beckon-relay /source/target/release/beckon /usr/local/bin/
USER beckon
ENV BECKON_DATA_DIR=/var/lib/beckon/relay BECKON_HOME=/var/lib/beckon/cli
VOLUME /var/lib/beckon
EXPOSE 8080 8081 9505 50001
CMD ["beckon-relay"]
