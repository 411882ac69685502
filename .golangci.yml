version: "2"

run:
  # Code behind a tag is linted like the rest.
  build-tags: [native, guest, bench]

linters:
  default: standard
  enable: [errorlint, gocritic, misspell, revive, unconvert, unparam]
  exclusions:
    generated: lax
    # Closing a file that was only read, or printing to the terminal, has no error worth handling.
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
