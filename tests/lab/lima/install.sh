#!/bin/bash
# Starts the hypervisor, fills $LAB_DIR/bin and gives limactl to hosts. Only lab.sh runs this.

# shellcheck source=tests/lab/common.sh
source "$(dirname "$0")/../common.sh"
PORT=8001
state=$LAB_DIR/lima
live_pid "$LAB_DIR/net.pid" >/dev/null || die "the lab is down"
for host; do known_host "$host"; done
python=$(python3 -c 'import sys; print(sys.executable)')

mkdir -p "$state"/{app/lima,plugin} "$LAB_DIR/bin"
cp "$HERE"/lima/{__init__,cli,config,log}.py "$state/app/lima/"
"$python" -m zipapp "$state/app" --main lima.cli:main --python '/usr/bin/python3 -IS' \
  --output "$state/limactl"

# launcher NAME WORD...  The words are what env runs.
launcher() {
  printf '#!/bin/bash\nexec /usr/bin/env %s "$@"\n' "$(printf '%q ' "${@:2}")" >"$LAB_DIR/bin/$1"
  chmod +x "$LAB_DIR/bin/$1"
}
launcher limactl PATH="$PATH" LIMA_HOME="$state/home" LAB_HYPERVISOR="$state/socket" \
  "$python" -IS "$state/limactl"
launcher clusterplan-provider-lab PATH="$PATH" LAB_DIR="$LAB_DIR" LAB_CACHE="$LAB_CACHE" \
  "$python" -BES "$HERE/clusterplan-provider-lab"

if ! live_pid "$state/pid" >/dev/null; then
  rm -f "$state/socket"
  # shellcheck disable=SC2016
  lab exec setsid -f bash -c 'source "$1"; record_pid self "$LAB_DIR/lima/pid"
    cd "$HERE"; exec "$2" -BES -m lima.hypervisor "$GATEWAY" "$3"' \
    - "$HERE/common.sh" "$python" "$PORT" </dev/null &>"$state/log"
  wait_for 30 "the hypervisor (see $state/log)" test -S "$state/socket"
fi

for host; do
  # shellcheck disable=SC2016
  lab root "$host" sh -ec 'echo "$1" >/etc/lab-hypervisor; mkdir -p "$2"
    cat >"$2/limactl"; chmod 755 "$2/limactl"' \
    - "$GATEWAY $PORT" "${LAB_LIMA_BIN:-/usr/local/bin}" <"$state/limactl"
done
