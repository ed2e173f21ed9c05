# shellcheck shell=bash
# What a host needs to run kubeadm. Sourced by host.sh at each boot.

# fit_for_kubeadm HOST  Runs in the host's root folder, before that becomes its root.
fit_for_kubeadm() {
  local unit=usr/lib/systemd/system/containerd.service.d modules
  modules=lib/modules/$(uname -r)
  mkdir -p "$HOSTS/$1/containerd" var/lib/containerd "$unit" "$modules"

  # An overlay cannot write to another overlay, so containerd gets a plain folder.
  mount --bind "$HOSTS/$1/containerd" var/lib/containerd
  cat >"$unit/lab.conf" <<END
[Service]
Environment=PATH=/opt/lab/kubeadm:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
ExecStartPre=/opt/lab/kubeadm/network.sh
END
  mkdir -p etc/systemd/system.conf.d
  printf '[Manager]\nDefaultEnvironment=GOGC=300\n' >etc/systemd/system.conf.d/lab.conf
  echo "$PODS.$(number "$1").0/24" >etc/lab-pods

  # CoreDNS exits without a name server. Nothing listens at this one, so lookups fail at once.
  [[ -s etc/resolv.conf ]] || echo "nameserver $GATEWAY" >etc/resolv.conf

  # The real kernel has loaded these modules, so modprobe is told that they are built in.
  if [[ ! -e $modules/modules.dep ]]; then
    printf 'kernel/%s.ko\n' overlay br_netfilter >"$modules/modules.builtin"
    touch "$modules"/modules.{order,builtin.modinfo}
    chroot . depmod
  fi
  # kubeadm's preflight reads the kernel's configuration, which Debian's and Ubuntu's kernels keep only in /boot.
  [[ -e /proc/config.gz || ! -e /boot/config-$(uname -r) ]] || cp "/boot/config-$(uname -r)" boot/
  touch "$HOSTS/$1/fitted"
}
