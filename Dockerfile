# docker build --build-arg VERSION=v1.2.0 --tag dispatcher:v1.2.0 .

# BUILD_IMAGE needs Go, a shell and CA certificates. RUNTIME_IMAGE needs nothing.
ARG BUILD_IMAGE=docker.io/library/golang:1.26
ARG RUNTIME_IMAGE=scratch

# Go cross-compiles, so an image for another processor needs no emulator.
FROM --platform=$BUILDPLATFORM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/dispatcher ./cmd/dispatcher

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/LICENSE /usr/share/doc/dispatcher/LICENSE
COPY --from=build /out/dispatcher /usr/local/bin/dispatcher
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
# Every interface of the container. The host sees the port only if it is published.
ENV DISPATCHER_LISTEN=:9464
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["/usr/local/bin/dispatcher", "health"]
ENTRYPOINT ["/usr/local/bin/dispatcher"]
CMD ["run"]
