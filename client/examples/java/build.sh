#!/bin/sh
# Builds the examples on Debian's packages into the folder OUT, as OUT/caller and OUT/worker.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: build.sh OUT}/stubs"
cd "$1"

protoc -I "$here/../../../proto" --java_out=stubs --grpc_out=stubs \
  --plugin=protoc-gen-grpc="$(command -v grpc_java_plugin)" \
  toolfan/v1/tool.proto toolfan/v1/turn.proto toolfan/v1/executor.proto toolfan/v1/worker.proto

classpath=$PWD/classes
for jar in grpc-api grpc-context grpc-core grpc-netty grpc-protobuf grpc-protobuf-lite grpc-stub \
  netty-buffer netty-codec netty-codec-http netty-codec-http2 netty-common netty-handler \
  netty-resolver netty-transport perfmark-api protobuf guava gson geronimo-annotation-1.3-spec; do
  classpath=$classpath:/usr/share/java/$jar.jar
done
javac -d classes -cp "$classpath" stubs/toolfan/v1/*.java "$here"/*.java

printf -- '-cp "%s"\n' "$classpath" >java.args
for program in caller:Caller worker:Worker; do
  printf '#!/bin/sh\nexec java "@$(dirname "$0")/java.args" %s "$@"\n' "${program#*:}" >"${program%:*}"
  chmod +x "${program%:*}"
done
