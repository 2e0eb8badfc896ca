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
            - pkg: github.com/isoline-project/isoline/services/writer
              desc: only cmd/ imports more than one service
            - pkg: github.com/isoline-project/isoline/watchers
              desc: only cmd/ imports more than one service
        agents:
          list-mode: lax
          files: ["**/watchers/**", "**/services/writer/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services/topology
              desc: watchers and the writer know the topology service only through proto/
        webhook:
          list-mode: lax
          files: ["**/services/webhook/**"]
          deny:
            - pkg: k8s.io/client-go
              desc: the webhook holds no Kubernetes client
            - pkg: github.com/isoline-project/isoline/services/topology
              desc: only cmd/ imports more than one service
            - pkg: github.com/isoline-project/isoline/services/writer
              desc: only cmd/ imports more than one service
            - pkg: github.com/isoline-project/isoline/watchers
              desc: only cmd/ imports more than one service
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services
              desc: internal/ is below the services
            - pkg: github.com/isoline-project/isoline/watchers
              desc: internal/ is below the watchers
        writer:
          list-mode: lax
          files: ["**/services/writer/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/watchers
              desc: only cmd/ imports more than one service
        watchers:
          list-mode: lax
          files: ["**/watchers/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services/writer
              desc: only cmd/ imports more than one service
        others:
          list-mode: lax
          files: ["**/proto/**", "**/migrations/**", "**/tools/**", "**/hack/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services
              desc: only cmd/ imports the services
            - pkg: github.com/isoline-project/isoline/watchers
              desc: only cmd/ imports the services
        pure:
          list-mode: lax
          files:
            - "**/services/topology/model/**"
            - "**/services/topology/domains/**"
            - "**/services/topology/workload/**"
            - "**/services/topology/placement/**"
            - "**/services/topology/hypernodes/**"
            - "**/services/topology/readiness/**"
            - "**/services/topology/podgroups/**"
            - "**/services/topology/gangs/**"
            - "**/services/topology/fleet/**"
            - "**/services/topology/plan/**"
            - "**/services/topology/running/**"
            - "**/services/topology/disruption/**"
            - "**/services/topology/evictions/**"
            - "**/services/topology/whatif/**"
            - "**/services/topology/forecast/**"
            - "**/services/topology/simulation/**"
            - "**/services/topology/audit/**"
            - "**/services/topology/view/**"
            - "**/services/topology/dispatch/**"
          deny:
            - pkg: github.com/isoline-project/isoline/services/topology/store
              desc: a pure package does no I/O
            - pkg: github.com/jackc/pgx
              desc: a pure package does no I/O
            - pkg: net$
              desc: a pure package does no I/O
            - pkg: net/http
              desc: a pure package does no I/O
        placement:
          list-mode: lax
          files: ["**/services/topology/placement/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/services/topology/gangs
              desc: the gang queue is built on placement
        examples:
          list-mode: strict
          files: ["**/examples/**"]
          allow: [$gostd, google.golang.org, github.com/isoline-project/isoline/proto]
        product:
          list-mode: lax
          files: ["!$test", "!**/integration/**", "!**/internal/test/**"]
          deny:
            - pkg: github.com/isoline-project/isoline/internal/test
              desc: it is for tests and integration/ only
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
