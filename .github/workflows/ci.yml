name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Let ordinary users create user namespaces, which Apptainer needs
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lint, and test on three Slurm releases
        run: .ci/run
