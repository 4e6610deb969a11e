#!/bin/sh
# Gives the tree at $1, which has the programs in usr/local/bin, the paths of
# NSQ's image. Any user may write to /data, and to /tmp, where nsq_to_file does.
set -eu
cd "$1"
mkdir -m 755 bin
mkdir -m 1777 data tmp
for program in usr/local/bin/*; do
	ln -s "$program" .
	ln -s "../$program" bin
done
