name: Tests
on:
  pull_request:
permissions:
  contents: read
concurrency:
  group: tests-${{ github.event.number }}
  cancel-in-progress: true
jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Prepare the runner
        run: |
          # Room for the build and the lab. The tests bring their own helm and kustomize.
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/bin/{helm,kustomize}
          rustup update stable
          "$CONDA/bin/conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/mamba" micromamba
          sudo ln -s "$RUNNER_TEMP/mamba/bin/micromamba" /usr/local/bin/
          sudo modprobe --all br_netfilter nf_conntrack
      # The lab needs root, which AppArmor also allows the user namespaces that it denies to others.
      - name: tests/run
        env:
          LAB_DEBIAN_MIRROR: ${{ vars.LAB_DEBIAN_MIRROR }}
        run: |
          sudo --set-home --preserve-env=LAB_DEBIAN_MIRROR \
            env PATH="$PATH" RUSTUP_HOME="$HOME/.rustup" CI=true CARGO_INCREMENTAL=0 tests/run
