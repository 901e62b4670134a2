name: orch-nightly

on:
  schedule:
    - cron: "0 2 * * *" # UTC
  workflow_dispatch:
    inputs:
      accept:
        description: First make the last night the baseline
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: orch-nightly-c9818a

jobs:
  nightly:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a regression is bisected over commits too
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install orch
        run: "python -m pip install ."
      - name: Restore earlier nights
        uses: actions/cache/restore@v4
        with:
          path: .orch
          key: orch-nightly-c9818a-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: orch-nightly-c9818a-
      - name: Prefer committed baselines
        run: git ls-files -z .orch/baselines | xargs -0 -r git checkout --
      - name: Accept the last night
        if: inputs.accept
        run: orch accept
      - name: Run the matrices
        env:
          ORCH_WEBHOOK_URL: ${{ secrets.ORCH_WEBHOOK_URL }}
        run: |
          orch nightly matrices/nightly.yaml --junit .orch/junit.xml
      - name: Drop old sweeps
        if: always()
        run: orch clean --nights 7
      - name: Keep this night
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .orch
          key: orch-nightly-c9818a-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: orch-nightly
          include-hidden-files: true
          path: |
            .orch/nightly.html
            .orch/junit.xml
            .orch/baselines
            .orch/nights
            .orch/sweeps/*/*.html
