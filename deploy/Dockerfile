# From the repository's root: docker build -f deploy/Dockerfile -t trimtab .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --package trimtab && mkdir /state

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/dist/trimtab /usr/local/bin/trimtab
COPY --from=build --chown=65532:65532 /state /var/lib/trimtab
ENV TRIMTAB_LISTEN=0.0.0.0:8484
ENV TRIMTAB_ADMIN_LISTEN=0.0.0.0:8485
ENV TRIMTAB_STATE=/var/lib/trimtab/state.json
USER 65532:65532
EXPOSE 8484 8485
ENTRYPOINT ["/usr/local/bin/trimtab"]
