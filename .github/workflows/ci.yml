# The same scripts as on any Debian 12. Packages are kept as artifacts; nothing is published.
name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    name: ${{ matrix.script }}
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # Packages take long, so only a tag or a request makes them.
        script: >-
          ${{ fromJSON((github.ref_type == 'tag' || github.event_name == 'workflow_dispatch')
          && '[".ci/run", "packaging/test.sh --portable"]' || '[".ci/run"]') }}
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/run compares with the commit in .ci/verified
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ${{ matrix.script }}
      - if: startsWith(matrix.script, 'packaging')
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: build-packages/out
