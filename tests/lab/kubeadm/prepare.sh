#!/bin/bash
# Fills $LAB_CACHE with Kubernetes's releases, their images and a registry. Only lab.sh runs this.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../common.sh"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../cache.sh"
WORK=$LAB_CACHE/kubeadm # with a lock of its own, so that a build holds up no other lab
REGISTRY=$GATEWAY:5000
COREDNS=1.12.1 # under every tag, since each version takes minutes to build
PLUGINS="cache errors forward health kubernetes loadbalance log loop metrics ready reload"

# go_build ARG...  Leaves out debugging information, which is slow to make.
go_build() {
  CGO_ENABLED=0 GOGC=400 GOWORK=off GOCACHE=$WORK/go-build \
    go build -mod=mod -buildvcs=false -trimpath -gcflags=all=-dwarf=false -ldflags='-s -w' "$@"
}

# go_module DIR MODULE@VERSION...  Makes DIR/src a module that requires these, and enters it.
go_module() {
  if ! [[ $(go env GOVERSION 2>/dev/null) =~ ^go1\.(2[4-9]|[3-9][0-9]) ]]; then
    [[ -x $WORK/go/bin/go ]] || NAME=go from_conda "$WORK/go" 'go-nocgo>=1.24'
    PATH=$WORK/go/bin:$PATH
  fi
  mkdir -p "$1/src" && cd "$1/src"
  go mod init lab 2>/dev/null
  for module in "${@:2}"; do go mod edit -require "$module"; done
}

# make_etcd DIR VERSION  Debian's 3.5.16 forgets that it promoted a learner, and then cannot go to 3.6.
make_etcd() (
  go_module "$1" go.etcd.io/etcd/{server,etcdctl,etcdutl}/v3@v"$2"
  go_build -o ../usr/local/bin/ go.etcd.io/etcd/{server,etcdctl,etcdutl}/v3
  cd .. && rm -r src
  mv usr/local/bin/{server,etcd}
)

# make_coredns DIR VERSION PLUGINS  The other plugins would bring in every cloud's SDK.
make_coredns() (
  go_module "$1" "github.com/coredns/coredns@v$2"
  {
    echo 'package main; import "github.com/coredns/coredns/coremain"'
    for plugin in $3; do echo "import _ \"github.com/coredns/coredns/plugin/$plugin\""; done
    echo 'func main() { coremain.Run() }'
  } >main.go
  # Kubernetes's client is most of the code and is nearly idle, so it is not worth optimizing.
  go_build -gcflags='k8s.io/...=-N -l -dwarf=false' -o ../coredns .
  cd .. && rm -r src
)

# make_base DIR HASH  busybox, the loader that conda-forge's static programs name, and a pause.
make_base() (
  mkdir "$1" && cd "$1"
  tar -xOf "$SHARE/busybox/image.tar" layer.tar | tar -x --exclude=./image
  chmod 1777 tmp
  install -D "$WORK/debs/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" lib64/ld-linux-x86-64.so.2
  # An upgrade's health check runs "/pause -v", and waits for it to exit.
  install /dev/stdin pause <<'END'
#!/bin/sh
[ "$1" != -v ] || exit 0
trap 'exit 0' INT TERM
/bin/sleep 2147483647 & wait
END
)

# shellcheck disable=SC2030
# make_iptables DIR HASH  What kube-proxy runs. It uses nftables, as the hosts' iptables does.
make_iptables() (
  mkdir -p "$1/usr/sbin" && cd "$1"
  tar -C "$WORK/debs" -c --exclude=gconv {usr/,}lib/x86_64-linux-gnu | tar -x
  cp "$WORK/debs/usr/sbin/xtables-nft-multi" usr/sbin/
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "usr/sbin/$name"; done
)

# shellcheck disable=SC2031
# make_release DIR VERSION KUBERNETES ETCD HASH  Also puts the images into the registry's storage.
make_release() (
  mkdir -p "$1/bin/linux/amd64" && cd "$1/bin/linux/amd64"
  ln "$3"/bin/kube{adm,let,ctl} .
  {
    echo "$REGISTRY/busybox:1 /pause"
    echo "$REGISTRY/pause:3.6 /pause" # containerd 1.6's own choice
    for image in $(images "$3" "$2"); do
      name=${image##*/} name=${name%:*}
      case $name in
        pause) echo "$image /pause" ;;
        coredns) echo "$image /coredns $WORK/coredns" ;;
        etcd) echo "$image /usr/local/bin/etcd $4" ;;
        kube-proxy) echo "$image /usr/local/bin/$name $WORK/iptables $3/bin/$name" ;;
        *) echo "$image /usr/local/bin/$name $3/bin/$name" ;;
      esac
    done
  } | python3 "$HERE/kubeadm/images.py" "$WORK/base" "$WORK/registry" images.tar
  for file in kube{adm,let,ctl} images.tar; do
    printf %s "$(sha256sum "$file" | cut -c-64)" >"$file.sha256"
  done
)

# make_etcd_image DIR VERSION ETCD HASH  An etcd that no release names. It goes into the registry too.
make_etcd_image() {
  mkdir "$1"
  echo "$REGISTRY/etcd:$2-0 /usr/local/bin/etcd $3" |
    python3 "$HERE/kubeadm/images.py" "$WORK/base" "$WORK/registry" "$1/images.tar"
}

# make_guest DIR HASH  HASH is there only to be part of the recipe.
make_guest() {
  mkdir "$1"
  find "$HERE/kubeadm/guest" -maxdepth 1 -type f -exec install -t "$1" {} +
}

# images KUBERNETES VERSION
images() {
  "$1/bin/kubeadm" config images list --kubernetes-version "$2" --image-repository "$REGISTRY"
}

# release VERSION ETCD-VERSION
release() {
  local kube=$SHARE/kube-$1 etcd=$WORK/etcd-$2
  cached "$kube" from_conda kubernetes-{server,node,client}="$1"
  cached "$etcd" make_etcd "$2"
  cached "$RELEASES/v$1" make_release "v$1" "$kube" "$etcd" \
    "$(cat "$HERE/kubeadm/images.py" {"$kube","$etcd","$WORK"/{base,iptables,coredns}}/.recipe | sha256sum)"
}

# extra_etcd VERSION
extra_etcd() {
  local etcd=$WORK/etcd-$1
  cached "$etcd" make_etcd "$1"
  cached "$etcd-image" make_etcd_image "$1" "$etcd" \
    "$(cat "$HERE/kubeadm/images.py" {"$etcd","$WORK/base"}/.recipe | sha256sum)"
}

lab prepare
mkdir -p "$WORK"
exec 9>"$WORK/lock" && flock 9

# shellcheck disable=SC2086
cached "$WORK/debs" from_debian bookworm docker-registry libc6 libmnl0 libxtables12 $IPTABLES
cached "$WORK/base" make_base "$(cat "$WORK/debs/.recipe" "$SHARE/busybox/.recipe")"
cached "$WORK/iptables" make_iptables "$(cat "$WORK/debs/.recipe")"
cached "$WORK/coredns" make_coredns "$COREDNS" "$PLUGINS"
cached "$SHARE/kubeadm" make_guest "$(grep -hs -d skip '' "$HERE"/kubeadm/guest/* | sha256sum)"
release 1.34.3 3.6.5
if [[ ${1:-} == --all ]]; then
  release 1.33.4 3.5.21
  extra_etcd 3.5.33 # etcd advises 3.5.26 or later before going to 3.6
  cached "$SHARE/etcd-3.7.5" make_etcd 3.7.5 # for the stand-in for K3s
fi
