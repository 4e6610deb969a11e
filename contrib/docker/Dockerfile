# From the root of the repository:
#   docker build -f contrib/docker/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t millrace .
#   docker run -v nsq:/data -p 127.0.0.1:4150-4151:4150-4151 millrace nsqd --broadcast-address=127.0.0.1

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH make build BIN=/out/bin VERSION="$VERSION" \
    && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
ENV PATH=/usr/local/bin
USER 65532:65532
# nsqd keeps its data in the working directory.
WORKDIR /data
EXPOSE 4150 4151 4160 4161 4171 5150 5150/udp 5160 5160/udp
CMD ["nsqd"]
