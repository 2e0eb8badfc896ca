version: v2
modules:
  - path: proto
  # Imported files, written by hack/generate from the Go modules that define them.
  - path: .cache/proto
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  ignore:
    - .cache/proto
breaking:
  use:
    - FILE
  ignore:
    - .cache/proto
