# From the repository's root: docker build --file docker/Dockerfile --tag evalcol:0.1.0 .

# Not the slim variant: librdkafka and OpenSSL are built from source, with make, Perl and g++.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --features kafka
RUN strip target/release/evalcol && mkdir /empty

# The same Debian's C and C++ libraries, and certificate authorities. No shell.
FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="evalcol" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /src/target/release/evalcol /usr/local/bin/evalcol
COPY LICENSE /usr/share/doc/evalcol/LICENSE
COPY docker/image/container.yaml /usr/share/evalcol/container.yaml
COPY docker/image/config.yaml /etc/evalcol/config.yaml
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /empty /var/lib/evalcol

# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Keeps the journal in the volume even if container.yaml is left out.
ENV XDG_STATE_HOME=/var/lib
VOLUME ["/var/lib/evalcol"]
EXPOSE 4317 4318 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["/usr/local/bin/evalcol", "health"]
ENTRYPOINT ["/usr/local/bin/evalcol"]
CMD ["run", "--config", "/usr/share/evalcol/container.yaml", "--config", "/etc/evalcol/config.yaml"]
