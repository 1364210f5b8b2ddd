#!/bin/sh
# Builds the examples on Debian's packages into the folder OUT, as OUT/caller and OUT/worker.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: build.sh OUT}/src"
cd "$1"

protoc -I "$here/../../../proto" --go_out=src --go-grpc_out=src \
  toolfan/v1/tool.proto toolfan/v1/turn.proto toolfan/v1/executor.proto toolfan/v1/worker.proto

# Debian installs Go libraries as a GOPATH, not as modules.
export GO111MODULE=off GOPATH="$PWD:/usr/share/gocode"
for program in caller worker; do
  go vet "$here/$program/main.go"
  go build -o "$program" "$here/$program/main.go"
done
