#!/bin/sh
# limactl, launchctl, sudo and uname as a Mac has them, by the name under which this is run, for the offline tests.
# It follows Lima 2.2's pkg/autostart, and has one VM, which never takes a login. Files in $HOME are its state:
# "desktop" while the user is logged in, "sudoer" if sudo needs no password, "daemon", "vm" and "running".
cd "$HOME" || exit 1
program=${0##*/}
[ "$1" != --tty=false ] || shift
for name; do :; done
[ "$1" != start ] || name=$2
agent=Library/LaunchAgents/io.lima-vm.autostart.$name.plist

case $program:$1:${2:-}:${3:-} in
  uname:*) echo Darwin ;;
  sudo:*) [ -e sudoer ] ;;
  launchctl:print:gui/*) [ -e desktop ] ;;
  launchctl:print:system/io.lima-vm.daemon.*) [ -e daemon ] ;;
  limactl:list:*)
    [ -e vm ] || exit 0
    status=Stopped
    [ ! -e running ] || status=Running
    python3 -c 'import json, sys; print(json.dumps({**json.load(open("vm")), "status": sys.argv[1]}))' $status ;;
  limactl:create:*)
    mkdir -p ".lima/${2#--name=}"
    python3 -c 'import json, sys; vm = json.load(sys.stdin); sizes = {key: int(vm[key][:-3]) << 20 for key in ("memory", "disk")}
print(json.dumps({"name": sys.argv[1], "param": vm["param"], "cpus": vm["cpus"], **sizes}))' "${2#--name=}" >vm ;;
  limactl:autostart:enable:--condition=boot)
    [ -e sudoer ] || exit 1
    touch daemon
    # launchd runs the service as soon as it is loaded.
    [ -e running ] || touch collided ;;
  # The file is written first, and stays if launchd has no domain for the user.
  limactl:autostart:enable:*) mkdir -p "${agent%/*}" && touch "$agent" && [ -e desktop ] ;;
  limactl:autostart:disable:*)
    if [ -e "$agent" ]; then [ -e desktop ] && rm "$agent"; else [ ! -e daemon ] || { [ -e sudoer ] && rm daemon; }; fi ;;
  # A VM that is registered for login is started through launchd.
  limactl:start:*) { [ ! -e "$agent" ] || [ -e desktop ]; } && touch running ;;
  limactl:stop:*) rm -f running ;;
  limactl:edit:*) python3 -c 'import json, sys; vm = json.load(open("vm"))
vm["param"]["clusterplanSettings"] = sys.argv[1].split(chr(34))[-2]; json.dump(vm, open("vm", "w"))' "$4" ;;
  limactl:delete:*) rm -rf vm running ".lima/$name" && { [ ! -e desktop ] || rm -f "$agent"; } ;;
  *) exit 64 ;;
esac
