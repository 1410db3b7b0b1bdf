name: gpulint
description: Finds GPU bugs in PyTorch and CUDA code, and annotates the lines.
branding:
  icon: cpu
  color: green

inputs:
  paths:
    description: Files and folders to check, separated by spaces or lines. Quote a path that has a space.
    default: "."
  args:
    description: More flags for gpulint, such as `--strict --baseline gpulint-baseline.json`.
    default: ""
  changed-since:
    description: >-
      Report only what is new since the merge base with this commit. For a pull request, give its `base.sha`,
      and check out with `fetch-depth: 0`. Empty reports everything.
    default: ""
  sarif-file:
    description: Where to write a SARIF report as well, for code scanning.
    default: ""
  python-version:
    description: The Python that runs gpulint. It need not be the project's own.
    default: "3.12"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install gpulint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: '"$PYTHON" -I -m pip install --quiet --upgrade --target "$RUNNER_TEMP/gpulint" "$GITHUB_ACTION_PATH"'

    # Inputs arrive through the environment and are split without a shell, so they stay text.
    - name: Run gpulint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        GPULINT_PATHS: ${{ inputs.paths }}
        GPULINT_ARGS: ${{ inputs.args }}
        GPULINT_SINCE: ${{ inputs.changed-since }}
        GPULINT_SARIF: ${{ inputs.sarif-file }}
      run: |
        "$PYTHON" -I -c '
        import os, shlex, sys
        sys.path.insert(0, os.path.join(os.environ["RUNNER_TEMP"], "gpulint"))
        from gpulint.cli import main
        flags, paths = (shlex.split(os.environ[name]) for name in ("GPULINT_ARGS", "GPULINT_PATHS"))
        since = ["--changed-since=" + os.environ["GPULINT_SINCE"]] if os.environ["GPULINT_SINCE"] else []
        status = main(["--output-format=github", *flags, *since, "--", *paths])
        if status < 2 and os.environ["GPULINT_SARIF"]:
            report = ["--output-format=sarif", "--output-file=" + os.environ["GPULINT_SARIF"], "--exit-zero", "-q"]
            status = main([*flags, *report, "--", *paths]) or status
        sys.exit(status)
        '
