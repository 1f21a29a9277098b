name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: pip install nox
      - run: nox -s tests

  checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install nox
      - run: nox -s lint typecheck smoke package

  regress:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install nox
      # HEAD is the pull request merged into its base, and HEAD^ is that base.
      - run: nox -s regress -- --base HEAD^ --head HEAD

  benchmarks:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    concurrency: benchmarks
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install nox asv
      - name: Fetch the earlier results
        run: |
          if git show-ref --quiet origin/asv-results; then
            git worktree add .asv/results asv-results
          else
            git worktree add --orphan -b asv-results .asv/results
          fi
      - run: asv machine --yes --machine github-ubuntu
      - run: asv run --machine github-ubuntu --show-stderr 'HEAD^!'
      - name: Keep the results
        working-directory: .asv/results
        run: |
          git add --all
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --allow-empty --message "Record the benchmarks of $GITHUB_SHA"
          git push origin asv-results
      - run: asv publish
      - uses: actions/upload-artifact@v7
        with:
          name: asv-site
          path: .asv/html
          include-hidden-files: true
      - if: ${{ !cancelled() }}
        run: nox -s scaling
