name: Real K3s
on:
  workflow_dispatch:
  schedule:
    - cron: "41 4 * * 1"
permissions:
  contents: read
jobs:
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make the runner a hypervisor
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          sudo apt-get update -q
          sudo apt-get install -qy libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils dnsmasq-base
          sudo usermod --append --groups libvirt "$USER"
          sudo virsh net-list --name | grep -qx default || sudo virsh net-start default
          sudo virsh pool-define-as default dir --target /var/lib/libvirt/images
          sudo virsh pool-start default
      - name: Build clusterplan
        run: rustup update stable && cargo build --release --locked
      # Through sudo, so that the new group counts.
      - name: Build, upgrade and destroy a cluster
        run: sudo --user "$USER" env PATH="$PATH" tests/real-k3s/run target/release/clusterplan
