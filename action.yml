name: plugman verify
description: Check plugman.lock against the manifest, the policy and the plugins' publishers.

inputs:
  project:
    description: The folder that holds plugman.toml.
    default: .
  upstream:
    description: Also prove the lock against its publishers.
    default: "true"
  strict:
    description: Fail on findings and on what cannot be proved.
    default: "false"
  policy:
    description: A policy file to obey.
    default: ""
  sarif:
    description: Write SARIF to this file instead of annotating the run.
    default: ""
  diff:
    description: A git revision. What the plugins can run is compared with it, in the job summary.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    # -P keeps modules in the repository under review off Python's path.
    - id: install
      name: Install plugman
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv="$RUNNER_TEMP/plugman-venv"
        "$PYTHON" -P -m venv --without-pip "$venv"
        "$PYTHON" -P -m pip --python "$venv" install --quiet --no-compile "$GITHUB_ACTION_PATH"
        scripts=bin
        if [ "$RUNNER_OS" = Windows ]; then scripts=Scripts; fi
        echo "program=$venv/$scripts/plugman" >> "$GITHUB_OUTPUT"

    - name: Verify
      shell: bash
      env:
        PLUGMAN: ${{ steps.install.outputs.program }}
        PROJECT: ${{ inputs.project }}
        UPSTREAM: ${{ inputs.upstream }}
        STRICT: ${{ inputs.strict }}
        POLICY: ${{ inputs.policy }}
        SARIF: ${{ inputs.sarif }}
        BASE: ${{ inputs.diff }}
      run: |
        shared=(--project "$PROJECT")
        if [ -n "$POLICY" ]; then shared+=(--policy "$POLICY"); fi
        verify=("$PLUGMAN" verify "${shared[@]}")
        # A misspelt value turns a check on, never off.
        if [ "$UPSTREAM" != false ]; then verify+=(--upstream); fi
        if [ "$STRICT" != false ]; then verify+=(--strict); fi

        status=0
        if [ -n "$SARIF" ]; then
          "${verify[@]}" --format sarif > "$SARIF" || status=$?
        else
          "${verify[@]}" --format github || status=$?
        fi
        if [ -n "$BASE" ]; then
          "$PLUGMAN" diff "${shared[@]}" --format markdown -- "$BASE" >> "$GITHUB_STEP_SUMMARY" || status=$?
        fi
        exit "$status"
