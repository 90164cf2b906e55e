# The torchmatrix nightly. It stays red until a run is accepted: choose "Run workflow", and give that run's id.
name: torchmatrix

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: The id of a run to make the baseline, from its address. Leave it empty to run the matrix.
        required: false
      run:
        description: Optional. The id in that run's results.json, so that a later attempt of it is not accepted instead.
        required: false

concurrency: torchmatrix-history

permissions:
  contents: read

env:
  # What pip installs torchmatrix from, such as git+https://HOST/OWNER/torchmatrix@COMMIT.
  SOURCE: ${{ vars.TORCHMATRIX_SOURCE }}
  CONFIG: matrix.yaml
  HISTORY_BRANCH: torchmatrix-history
  # To fit a runner's disk. The store is not kept between runs: one part's would fill a repository's 10 GB of cache.
  TORCHMATRIX_CACHE_GB: 9

jobs:
  plan:
    if: ${{ !inputs.accept }}
    runs-on: ubuntu-latest
    steps:
      - &checkout
        uses: actions/checkout@v6
        with:
          lfs: true
          submodules: recursive
      - &python
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - &install
        name: Install torchmatrix
        run: |
          pip install "${SOURCE:?Set the repository variable TORCHMATRIX_SOURCE to what pip should install}"
          echo "TORCHMATRIX_CACHE=$RUNNER_TEMP/store" >> "$GITHUB_ENV"
      - name: Resolve the versions, once for all shards
        # Exit code 3 leaves some cells for the shards to resolve.
        run: torchmatrix plan --config "$CONFIG" --save plan.json || [ $? = 3 ]
      - uses: actions/upload-artifact@v6
        with:
          name: plan
          path: plan.json
          if-no-files-found: error
          overwrite: true

  run:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: # The report job lists these names too.
          - { name: linux-1, os: ubuntu-latest, flags: --shard 1/3 }
          - { name: linux-2, os: ubuntu-latest, flags: --shard 2/3 }
          - { name: linux-3, os: ubuntu-latest, flags: --shard 3/3 }
          - { name: macos, os: macos-latest, flags: --backend coreml }
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    steps:
      - *checkout
      - *python
      - *install
      - &history
        name: Fetch the history
        # Exit code 2 is a branch that does not exist yet. Any other failure must not pass for having no baseline.
        run: |
          if git ls-remote --exit-code origin "refs/heads/$HISTORY_BRANCH"; then
            git fetch --depth 1 origin "refs/heads/$HISTORY_BRANCH"
            git worktree add --detach "$RUNNER_TEMP/history" FETCH_HEAD
          elif [ $? = 2 ]; then
            git worktree add --detach "$RUNNER_TEMP/history" "$(git -c user.name=torchmatrix -c user.email= commit-tree -m Begin "$(git mktree </dev/null)")"
          else
            exit 1
          fi
      - uses: actions/download-artifact@v7
        with:
          name: plan
      - name: Run
        env:
          FLAGS: ${{ matrix.flags }}
          PART: part-${{ matrix.name }}
        # The report job gives the verdict. This one fails only if it has no results.
        run: |
          read -ra flags <<< "$FLAGS"
          torchmatrix run --config "$CONFIG" --plan plan.json "${flags[@]}" --no-cache \
            --history "$RUNNER_TEMP/history" --out "$RUNNER_TEMP/parts/$PART" \
            || [ -f "$RUNNER_TEMP/parts/$PART/results.json" ]
      - uses: actions/upload-artifact@v6
        with:
          name: part-${{ matrix.name }}
          path: ${{ runner.temp }}/parts
          overwrite: true

  report:
    needs: run
    if: ${{ !cancelled() && !inputs.accept }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    outputs:
      code: ${{ steps.merge.outputs.code }}
    steps:
      - *checkout
      - *python
      - *install
      - *history
      - uses: actions/download-artifact@v7
        with:
          pattern: part-*
          path: parts
          merge-multiple: true # each has a folder of its own, so the paths are the same however many arrive
      - name: Merge
        id: merge
        # Each part is named, so that one which did not arrive is noticed.
        run: |
          code=0
          torchmatrix report parts/part-{linux-1,linux-2,linux-3,macos} --config "$CONFIG" \
            --history "$RUNNER_TEMP/history" --out "$RUNNER_TEMP/report" || code=$?
          echo "code=$code" >> "$GITHUB_OUTPUT"
          cat "$RUNNER_TEMP/report/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: report
          path: ${{ runner.temp }}/report
          overwrite: true
      - if: ${{ vars.TORCHMATRIX_PAGES == 'true' }}
        uses: actions/upload-pages-artifact@v4
        with:
          path: ${{ runner.temp }}/report
      - &keep
        name: Keep the history
        run: |
          cd "$RUNNER_TEMP/history"
          git add --all
          git -c user.name=torchmatrix -c user.email= commit --allow-empty -m "Run $GITHUB_RUN_ID"
          git push origin "HEAD:refs/heads/$HISTORY_BRANCH"
      - name: Verdict
        env:
          CODE: ${{ steps.merge.outputs.code }}
        run: exit "$CODE"

  publish:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.code != '' && vars.TORCHMATRIX_PAGES == 'true' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4

  accept:
    if: ${{ inputs.accept }}
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: write
    steps:
      - *checkout
      - *python
      - *install
      - *history
      - uses: actions/download-artifact@v7
        with:
          name: report
          path: accepted
          run-id: ${{ inputs.accept }}
          github-token: ${{ github.token }}
      - name: Accept
        env:
          RUN: ${{ inputs.run }}
        run: torchmatrix accept accepted ${RUN:+--run "$RUN"} --config "$CONFIG" --history "$RUNNER_TEMP/history"
      - *keep
