version: v2
inputs:
  - directory: proto
plugins:
  - local: .cache/plugins/protoc-gen-go
    out: proto
    opt: paths=source_relative
  - local: .cache/plugins/protoc-gen-go-grpc
    out: proto
    opt: paths=source_relative
  - local: .cache/plugins/protoc-gen-reference
    out: docs
    strategy: all
