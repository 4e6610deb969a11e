# A cluster for development: docker compose -f contrib/docker/compose.yaml up --build
#
#   Browse:   http://127.0.0.1:4171
#   Publish:  curl -d hello '127.0.0.1:4151/pub?topic=orders'
#   Consume:  docker compose -f contrib/docker/compose.yaml exec lookupd \
#               nsq_tail --topic=orders --lookupd-http-address=lookupd:4161
#
# nsqd.cfg replicates every topic, so any one node and its volume may be removed.
# Nodes announce their service names, so consumers that use the lookupd must be
# on this network. --http-open gives every caller full access; that is why
# ports are published on loopback only.
name: millrace

x-daemon: &daemon
  build:
    context: ../..
    dockerfile: contrib/docker/Dockerfile
  # Not "always": a drained node exits with status 0, and must stay down.
  restart: on-failure
  stop_grace_period: 1m
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]

services:
  lookupd:
    <<: *daemon
    command: nsqlookupd --broadcast-address=lookupd --join=lookupd:5160 --http-open
    ports: ["127.0.0.1:4161:4161"]

  nsqd-1:
    <<: *daemon
    command: nsqd --config=/etc/nsqd.cfg --broadcast-address=nsqd-1 --join=lookupd:5160 --http-open
    volumes: ["nsqd-1:/data", "./nsqd.cfg:/etc/nsqd.cfg:ro"]
    ports: ["127.0.0.1:4150:4150", "127.0.0.1:4151:4151"]

  nsqd-2:
    <<: *daemon
    command: nsqd --config=/etc/nsqd.cfg --broadcast-address=nsqd-2 --join=lookupd:5160 --http-open
    volumes: ["nsqd-2:/data", "./nsqd.cfg:/etc/nsqd.cfg:ro"]

  nsqd-3:
    <<: *daemon
    command: nsqd --config=/etc/nsqd.cfg --broadcast-address=nsqd-3 --join=lookupd:5160 --http-open
    volumes: ["nsqd-3:/data", "./nsqd.cfg:/etc/nsqd.cfg:ro"]

  admin:
    <<: *daemon
    command: nsqadmin --lookupd-http-address=lookupd:4161 --http-open
    ports: ["127.0.0.1:4171:4171"]

volumes:
  nsqd-1:
  nsqd-2:
  nsqd-3:
