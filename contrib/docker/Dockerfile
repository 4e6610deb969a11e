# From the root of the repository:
#   docker build -f contrib/docker/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t millrace .
#   docker run -v nsq:/data -p 127.0.0.1:4150-4151:4150-4151 millrace nsqd --broadcast-address=127.0.0.1
#
# The image stands in for nsqio/nsq. So it runs as root, who owns the files on a
# volume that NSQ has used; on a new volume, add --user=65532:65532.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH make build BIN=/out/usr/local/bin VERSION="$VERSION" \
    && sh contrib/docker/layout.sh /out

# NSQ's base too, so health checks and scripts that use its sh or wget still run.
FROM alpine:3
COPY --from=build /out/ /
# nsqd keeps its data in the working directory.
WORKDIR /data
EXPOSE 4150 4151 4160 4161 4171 5150 5150/udp 5160 5160/udp
CMD ["nsqd"]
