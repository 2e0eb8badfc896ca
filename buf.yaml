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
  # Karmada's clients call this package and service by name.
  ignore_only:
    PACKAGE_DIRECTORY_MATCH:
      - proto/karmada/estimator/estimator.proto
    PACKAGE_VERSION_SUFFIX:
      - proto/karmada/estimator/estimator.proto
    SERVICE_SUFFIX:
      - proto/karmada/estimator/estimator.proto
breaking:
  use:
    - FILE
  ignore:
    - .cache/proto
