# shellcheck shell=bash
# Assertions, which wait where they must.

ok() { say "ok ($((SECONDS - mark)) s): $*"; mark=$SECONDS; }
equals() { local got; got=$("${@:2}") && [[ $got == "$1" ]] || ! say "wanted '$1', got '$got'"; }
is() { equals "$@" || die "${*:2}"; }
becomes() { wait_for 150 "${*:2}" equals "$@"; }
holds() { local text; text=$("${@:2}") && [[ $text == *"$1"* ]]; }
says() { wait_for 90 "'$1' from ${*:2}" holds "$@"; }

# refused TEXT COMMAND...  COMMAND must fail, and for the reason TEXT.
refused() {
  local output
  if output=$("${@:2}" 2>&1); then die "${*:2}: should have failed"; fi
  [[ $output == *"$1"* ]] || die "${*:2}: failed without saying '$1': $output"
}
