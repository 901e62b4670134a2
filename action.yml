name: orch verify
description: Checks that a pull request trains as its base does, and names the line if it doesn't.

inputs:
  command:
    description: The training command, such as `python train.py`, or a matrix file. No shell sees it.
    required: true
  base:
    description: The branch, tag or commit to compare with. By default, the one that the event builds on.
    default: ""
  working-directory:
    description: The project's folder.
    default: .
  flags:
    description: Further flags of `orch verify`, such as `--steps 200`.
    default: ""

outputs:
  verdict:
    description: same, different, inconclusive or error.
    value: ${{ steps.verify.outputs.verdict || steps.install.outputs.verdict }}
  report:
    description: The path of the HTML report.
    value: ${{ steps.verify.outputs.report }}
  patch:
    description: The path of a patch that undoes the cause, if orch confirmed one.
    value: ${{ steps.verify.outputs.patch }}

runs:
  using: composite
  steps:
    # orch gets an environment of its own, which stays off PATH, so the training keeps the job's Python and packages.
    - id: install
      name: Install orch
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        unset PYTHONPATH PIP_CONSTRAINT UV_CONSTRAINT
        for python in python3 python3.1{1..4} "$RUNNER_TOOL_CACHE"/Python/3.1[1-4].*/*/bin/python3; do
          "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null || continue
          "$python" install.py "$RUNNER_TEMP/orch-environment" && exit
          break
        done
        echo verdict=error >>"$GITHUB_OUTPUT"
        printf '## orch verify: error\n\norch could not be installed. It needs Python 3.11 to 3.14 and a package index.\n' |
          tee -a "$GITHUB_STEP_SUMMARY"
        exit 3
    - id: verify
      name: Compare with the base
      shell: bash
      env:
        ORCH_INPUT_COMMAND: ${{ inputs.command }}
        ORCH_INPUT_BASE: ${{ inputs.base }}
        ORCH_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        ORCH_INPUT_FLAGS: ${{ inputs.flags }}
      run: exec "$RUNNER_TEMP/orch-environment/bin/python" -I -m orchestrator.cli.action
