version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        everywhere:
          list-mode: lax
          deny:
            - pkg: k8s.io/kubernetes
              desc: it is not a library; use k8s.io/component-helpers
        topology:
          list-mode: lax
          files: ["**/services/topology/**"]
          deny:
            - pkg: k8s.io/client-go
              desc: the topology service holds no Kubernetes client
        agents:
          list-mode: lax
          files: ["**/watchers/**", "**/services/writer/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services/topology
              desc: watchers and the writer know the topology service only through proto/
        examples:
          list-mode: strict
          files: ["**/examples/**"]
          allow: [$gostd, google.golang.org, github.com/isoline-project/isoline/proto]
        product:
          list-mode: lax
          files: ["!$test", "!**/integration/**", "!**/internal/*test/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/internal/test/checkout
              desc: the binary must work outside a checkout
    govet:
      enable: [nilness]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - comments
      - std-error-handling
    rules:
      # A test helper's argument names its case, even if every caller agrees for now.
      - path: _test\.go
        linters: [unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/isoline-project/isoline]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
