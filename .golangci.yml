version: "2"

run:
  relative-path-mode: gomod
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - rowserrcheck
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [forbidigo]
        path: ^(cmd|lambda|examples|test)/|_test\.go$
      - linters: [forbidigo] # the pipeline file's env()
        path: ^hcl/internal/eval/
        text: os\.LookupEnv
  settings:
    # What belongs to the whole process is left to its main package.
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(os|syscall)\.(Getenv|LookupEnv|Environ|ExpandEnv|Setenv)$|^lambdacontext\.
          msg: a library takes an option, and its main reads the environment
        - pattern: ^\w+\.(SetLogger|SetLogLevel|SetDefaultLogger|ReplaceGlobals)$|^slog\.Set|^log\.Set|^logging\.(Disable|Enable)$
          msg: only a main replaces a global logger
    errorlint:
      errorf: false # %v keeps a cause out of an error's contract on purpose
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down this list, never up:
    # cmd and lambda, runtime, hcl, streamer, snapshotter, producers and consumer, internal, gateway.
    depguard:
      rules:
        gateway:
          list-mode: strict
          files: ["${base-path}/gateway/**", "!$test"]
          allow: [$gostd, github.com/sluice/sluice/gateway]
        hcl:
          files: ["${base-path}/hcl/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/runtime, desc: imports point down}
        # The two know no particular database, store, transport or format.
        streamer-and-snapshotter:
          list-mode: strict
          files: ["${base-path}/streamer/**", "${base-path}/snapshotter/**", "!$test"]
          allow:
            - $gostd
            - github.com/sluice/sluice/gateway
            - github.com/sluice/sluice/internal/state/attempt
            - github.com/sluice/sluice/internal/backoff
            - github.com/sluice/sluice/internal/source
            - github.com/sluice/sluice/internal/state/ledger
            - github.com/sluice/sluice/internal/shape
            - github.com/sluice/sluice/internal/monitor
            - github.com/sluice/sluice/internal/state/rowcodec
            - github.com/sluice/sluice/internal/state
            - github.com/sluice/sluice/internal/wiring
            - github.com/sluice/sluice/streamer/internal
        machine:
          list-mode: strict
          files: ["${base-path}/streamer/internal/machine/**", "!$test"]
          allow: # nothing that performs I/O
            - cmp
            - errors
            - fmt
            - maps
            - math
            - slices
            - strings
            - time
            - github.com/sluice/sluice/gateway
            - github.com/sluice/sluice/internal/state/attempt
            - github.com/sluice/sluice/internal/state/ledger
            - github.com/sluice/sluice/internal/state/rowcodec
        databases:
          files: ["$all", "!$test", "!${base-path}/runtime/pipeline/**", "!${base-path}/internal/source/**"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/source/postgres, desc: only runtime/pipeline chooses a database}
            - {pkg: github.com/sluice/sluice/internal/source/mysql, desc: only runtime/pipeline chooses a database}
        mains:
          files: ["${base-path}/cmd/**", "${base-path}/lambda/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/streamer, desc: a main calls runtime/pipeline}
            - {pkg: github.com/sluice/sluice/producers, desc: a main calls runtime/pipeline}
        transports:
          files: ["${base-path}/producers/**", "${base-path}/consumer/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/runtime, desc: imports point down}
            - {pkg: github.com/sluice/sluice/hcl, desc: imports point down}
            - {pkg: github.com/sluice/sluice/streamer, desc: imports point down}
            - {pkg: github.com/sluice/sluice/snapshotter, desc: imports point down}
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/runtime, desc: imports point down}
            - {pkg: github.com/sluice/sluice/hcl, desc: imports point down}
            - {pkg: github.com/sluice/sluice/streamer, desc: imports point down}
            - {pkg: github.com/sluice/sluice/snapshotter, desc: imports point down}
            - {pkg: github.com/sluice/sluice/consumer, desc: imports point down}
        # The sink types open producers, and the queue is one.
        below-producers:
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/destination/**"
            - "!${base-path}/internal/transport/queue/**"
            - "!${base-path}/internal/transport/options/**"
            - "!$test"
          deny:
            - {pkg: github.com/sluice/sluice/producers, desc: imports point down}
        consumer:
          files: ["${base-path}/consumer/**", "!$test"]
          deny:
            - {pkg: github.com/jackc, desc: a consumer needs no database driver}
            - {pkg: github.com/go-sql-driver, desc: a consumer needs no database driver}
            - {pkg: github.com/go-mysql-org, desc: a consumer needs no database driver}
            - {pkg: github.com/redis, desc: a consumer needs no Redis}
            - {pkg: github.com/hashicorp, desc: a consumer needs no HCL}
            - {pkg: github.com/zclconf, desc: a consumer needs no HCL}
        product:
          files: ["$all", "!$test", "!${base-path}/test/**", "!${base-path}/**/*test/*.go"]
          deny:
            - {pkg: github.com/sluice/sluice/test/, desc: the test bed is for tests}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
