# shellcheck shell=sh disable=SC2154
# Receives one file of a release on standard input. The main program comes last, and completes the release.
claim
# An upload that hangs must not hold up the next run, and the checksum guards against two at once.
exec 8>&-
partial=$ours/releases/partial-$version
mkdir -p "$partial"
cat >"$partial/$name" || { rm -rf "$partial" && fail "cannot store $name; is the host's disk full?"; }
sum=$(sha256sum <"$partial/$name")
[ "${sum%% *}" = "$sha256" ] || { rm -f "$partial/$name" && fail "$name was damaged on its way to the host; apply again"; }
flush "$partial/$name"
if [ "$is_last" = true ]; then
    chmod 755 "$partial/$name"
    found=$(version_of "$partial/$name")
    [ "$found" = "$version" ] || fail "the binary calls itself ${found:-nothing}, not $version; check [artifacts]"
    rm -rf "${ours:?}/releases/$version"
    mv "$partial" "$ours/releases/$version"
fi
