#!/bin/sh
# open-net.sh ROOT BUNDLE  Runs in a privileged container, before runc makes /proc/sys read-only.
# What is mounted below that stays writable.
set -eu
PATH=/usr/sbin:/usr/bin
net=$1/proc/sys/net
mount --bind "$net" "$net"
# kube-proxy sets this one, which is machine-wide, so it gets a plain file.
cat "$net/netfilter/nf_conntrack_max" >"$2/nf_conntrack_max"
mount --bind "$2/nf_conntrack_max" "$net/netfilter/nf_conntrack_max"
