version: "2"

run:
  # Code behind a tag is linted like the rest.
  build-tags: [native, guest, bench, mutants, kubernetes, chart]

linters:
  default: standard
  enable: [depguard, errorlint, gochecksumtype, gocritic, misspell, revive, unconvert, unparam]
  settings:
    # The import direction of docs/architecture.md. Tests may import anything.
    depguard:
      rules:
        only-main-names-kinds-and-supervisors:
          files: ["**/internal/**", "!**/internal/kind/**", "!**/internal/supervisor/**", "!$test"]
          deny:
            - {pkg: github.com/memkiller/memkiller/internal/kind, desc: list it in cmd/memkiller/registry.go and use workload.Kind}
            - {pkg: github.com/memkiller/memkiller/internal/supervisor/, desc: list it in cmd/memkiller/registry.go and use supervise.Supervisor}
        workload-has-only-values:
          files: ["**/internal/workload/*.go", "!$test"]
          allow: [$gostd]
        workload-and-below:
          files:
            - "**/internal/{proctree,supervise,allocator,rubystack,appenv,cgroup,confined,probe,process,redisconn}/**"
            - "**/internal/{kind,supervisor}/**"
            - "!**/supervisortest/**"
            - "!$test"
          deny:
            - {pkg: github.com/memkiller/memkiller/internal/policy, desc: imports point down}
            - &restart {pkg: github.com/memkiller/memkiller/internal/restart, desc: imports point down}
            - &discover {pkg: github.com/memkiller/memkiller/internal/discover, desc: imports point down}
            - &watch {pkg: github.com/memkiller/memkiller/internal/watch, desc: imports point down}
            - &report {pkg: github.com/memkiller/memkiller/internal/report, desc: imports point down}
            - &loop {pkg: github.com/memkiller/memkiller/internal/loop, desc: imports point down}
            - &task {pkg: github.com/memkiller/memkiller/internal/task, desc: imports point down}
            - &agent {pkg: github.com/memkiller/memkiller/internal/agent, desc: imports point down}
        policy:
          files: ["**/internal/policy/**", "!$test"]
          deny: [*restart, *discover, *watch, *report, *loop, *task, *agent]
        the-machine-is-pure:
          files: ["**/internal/restart/**", "!$test"]
          allow: [cmp$, errors$, fmt$, math$, slices$, strings$, time$, github.com/memkiller/memkiller/internal/policy$, github.com/memkiller/memkiller/internal/workload$]
        below-the-loop:
          files: ["**/internal/{discover,watch,report,state}/**", "!$test"]
          deny: [*loop, *task, *agent]
        the-loop:
          files: ["**/internal/loop/**", "!$test"]
          deny: [*task, *agent, {pkg: context, desc: what may block is a task}, {pkg: sync, desc: the loop belongs to one goroutine}]
        tasks:
          files: ["**/internal/task/**", "!$test"]
          deny: [*report, *agent]
  exclusions:
    generated: lax
    # Closing a file that was only read, or printing to the terminal, has no error worth handling.
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
