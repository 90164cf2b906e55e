# The torchmatrix check of a pull request. It compares the base branch with the merged result.
# It has no `paths:` filter, since a required check that is skipped stays pending.
name: torchmatrix pull request

on:
  pull_request:
  merge_group:

concurrency:
  group: torchmatrix-${{ github.ref }}
  cancel-in-progress: true

permissions:
  contents: read

env:
  # What pip installs torchmatrix from, such as git+https://HOST/OWNER/torchmatrix@COMMIT.
  SOURCE: ${{ vars.TORCHMATRIX_SOURCE }}
  CONFIG: matrix.yaml
  TORCHMATRIX_CACHE_GB: 14

jobs:
  upgrade:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # the merge commit, whose first parent is the base branch
          lfs: true
          submodules: recursive
      - name: Fetch the base
        env:
          QUEUE_TARGET: ${{ github.event.merge_group.base_ref }}
        run: |
          base=HEAD^1
          if [ -n "$QUEUE_TARGET" ]; then
            # In a merge queue, the parent may be an earlier commit of this pull request, or another one that is waiting.
            base="origin/${QUEUE_TARGET#refs/heads/}"
            git fetch --depth 1 --no-recurse-submodules origin "+$QUEUE_TARGET:refs/remotes/$base"
          fi
          echo "BASE=$base" >> "$GITHUB_ENV"
          # Visiting the base fetches the commits that its submodules are at.
          for commit in $(git rev-parse "$base" HEAD); do
            git checkout --quiet --force "$commit"
            git submodule sync --quiet --recursive
            git -c url.https://github.com/.insteadOf=git@github.com: submodule update --init --recursive --force --depth 1
          done
          git clean -ffd
          git submodule foreach --quiet --recursive git clean -ffd
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - name: Install torchmatrix
        run: |
          uv tool install --python 3.12 "${SOURCE:?Set the repository variable TORCHMATRIX_SOURCE to what pip should install. A fork gets no variables, so write the address in this workflow as SOURCE}"
          uv tool dir --bin >> "$GITHUB_PATH"
          echo "TORCHMATRIX_CACHE=$RUNNER_TEMP/store" >> "$GITHUB_ENV"
      - name: Compare
        # It installs nothing unless a package or a file that a model uses has changed.
        run: |
          code=0
          torchmatrix upgrade --from "git:${BASE:-HEAD^1}" --to git:HEAD --config "./$CONFIG" \
            --out "$RUNNER_TEMP/report" 2> "$RUNNER_TEMP/errors" || code=$?
          cat "$RUNNER_TEMP/errors" >&2
          if [ -s "$RUNNER_TEMP/report/summary.md" ]; then
            cat "$RUNNER_TEMP/report/summary.md"
          else
            printf '## torchmatrix could not answer\n\n'
            tail -n 20 "$RUNNER_TEMP/errors" | sed 's/^/    /'
          fi >> "$GITHUB_STEP_SUMMARY"
          exit "$code"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: report
          path: ${{ runner.temp }}/report
          if-no-files-found: ignore
          overwrite: true
