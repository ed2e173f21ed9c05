# Tiny packages under the distributions' names. Define `family` as redhat or suse.
%if "%{family}" == "suse"
%global iscsi open-iscsi
%global nfs nfs-client
%else
%global iscsi iscsi-initiator-utils
%global nfs nfs-utils
%endif
%global __os_install_post %{nil}
%global __find_requires %{nil}
%global _use_internal_dependency_generator 0
%define tiny() %{expand:
%package -n %1
Summary: Stands in for %1
%{?2:Requires: %2}
%description -n %1
Stands in for %1.
}

Name: lab-release
Version: 1.0
Release: 1
Summary: The base system
License: MIT
BuildArch: noarch
Provides: system-release
Provides: system-release(releasever) = 9
Provides: /bin/sh
%description
The base system.

%tiny %{iscsi}
%tiny %{nfs}
%tiny iptables
%tiny container-selinux
%tiny k3s-selinux container-selinux
%tiny hello
%tiny kernel-modules-extra

%install
cd %{buildroot}
put() { install -D -m "$1" /dev/stdin "$2"; }
script() { printf '#!/bin/sh\n%%s\n' "$2" | put 755 "$1"; }
script usr/bin/hello 'echo "Hello, world!"'
script usr/sbin/iscsid 'exec sleep infinity'
script usr/sbin/iscsiadm 'echo "iscsiadm version 2.1.9"'
script usr/sbin/mount.nfs 'echo "mount.nfs: No such device" >&2; exit 32'
# These are in bin, so Debian's own come first where a host still has them.
libraries=/opt/lab/debs/usr/lib/x86_64-linux-gnu
for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
  script usr/bin/$name "export LD_LIBRARY_PATH=$libraries XTABLES_LIBDIR=$libraries/xtables
exec /opt/lab/debs/usr/sbin/xtables-nft-multi $name \"\$@\""
done
put 644 usr/share/selinux/packages/k3s.pp </dev/null
put 644 usr/share/selinux/packages/container.pp.bz2 </dev/null
put 644 usr/lib/systemd/system/iscsid.service <<END
[Unit]
Description=Open-iSCSI

[Service]
ExecStart=/usr/sbin/iscsid -f

[Install]
WantedBy=multi-user.target
END

%files

%files -n %{iscsi}
/usr/sbin/iscsid
/usr/sbin/iscsiadm
/usr/lib/systemd/system/iscsid.service

%files -n %{nfs}
/usr/sbin/mount.nfs

%files -n iptables
/usr/bin/ip*tables*

%files -n container-selinux
/usr/share/selinux/packages/container.pp.bz2

%files -n k3s-selinux
/usr/share/selinux/packages/k3s.pp

%files -n hello
/usr/bin/hello

%files -n kernel-modules-extra
