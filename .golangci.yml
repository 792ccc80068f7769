version: "2"

run:
  build-tags: [interop, pgbouncer, browser, chaos, release]

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, exhaustive, noctx, sloglint]

  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]

  settings:
    exhaustive:
      default-signifies-exhaustive: true

    # Imports point down this list, never up:
    #
    #   cmd, dev, app, config, dashboard, metrics, tracing, dispatch, reconcile, jobs,
    #   outbox, senders, dedupe, fakes, localpg; then the leaves secret, duration, strictjson, bom and migrations.
    #
    # Each rule closes one layer to those below it.
    # Tests may import anything.
    depguard:
      rules:
        below-dev:
          files: ["**/internal/{app,config,dashboard,metrics,tracing,dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/dev
              desc: imports point down, and dev is a higher layer
        below-app:
          files: ["**/internal/{config,dashboard,metrics,tracing,dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/app
              desc: imports point down, and app is a higher layer
        below-config:
          files: ["**/internal/{dashboard,metrics,tracing,dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/config
              desc: imports point down, and config is a higher layer
        below-dashboard:
          files: ["**/internal/{metrics,tracing,dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/dashboard
              desc: imports point down, and dashboard is a higher layer
        below-tracing:
          files: ["**/internal/{dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/tracing
              desc: imports point down, and tracing is a higher layer
        below-metrics:
          files: ["**/internal/{tracing,dispatch,reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/metrics
              desc: imports point down, and metrics is a higher layer
        below-dispatch:
          files: ["**/internal/{reconcile,jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/dispatch
              desc: imports point down, and dispatch is a higher layer
        below-reconcile:
          files: ["**/internal/{jobs,outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/reconcile
              desc: imports point down, and reconcile is a higher layer
        below-jobs:
          files: ["**/internal/{outbox,senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/jobs
              desc: imports point down, and jobs is a higher layer
        below-outbox:
          files: ["**/internal/{senders,dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/outbox
              desc: imports point down, and outbox is a higher layer
        below-senders:
          files: ["**/internal/{dedupe,fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/senders
              desc: imports point down, and senders is a higher layer
        below-dedupe:
          files: ["**/internal/{fakes,localpg}/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/dedupe
              desc: imports point down, and dedupe is a higher layer
        below-fakes:
          files: ["**/internal/localpg/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/fakes
              desc: imports point down, and fakes is a higher layer
        leaves:
          files: ["**/internal/{secret,duration,strictjson,bom}/**", "**/migrations/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/outbox-dispatcher/dispatcher/internal/bom]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/
              desc: a leaf imports nothing else of this module but bom
        store-knows-no-provider:
          files: ["**/internal/outbox/**", "!$test"]
          deny:
            - pkg: github.com/outbox-dispatcher/dispatcher/internal/senders/
              desc: the store knows no provider
        senders-know-no-database:
          files: ["**/internal/senders/**", "!$test"]
          deny:
            - pkg: github.com/jackc/pgx
              desc: a sender knows its provider, not the database
