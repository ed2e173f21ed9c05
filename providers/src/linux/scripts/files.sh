# shellcheck shell=sh disable=SC2154,SC2034
# `extras` has a line for each file: PATH EFFECT STYLE MODE BASE64. Its copy begins with EFFECT STYLE MODE, where
# the mode is "none" until the node has come up with it. A file that was there before ours is kept, and put back.
copies=$ours/files
replaced=$ours/replaced

# each_copy EFFECT FUNCTION: calls it with `file`, `copy` and `mode` set.
each_copy() {
    for copy in "$copies"/%*; do
        [ -f "$copy" ] || continue
        read -r effect _ mode <"$copy"
        file=$(printf %s "${copy##*/}" | tr % /)
        case $1 in any | "$effect") "$2" ;; esac
    done
}

# each_extra EFFECT FUNCTION: the same, and with `style` and `text`.
each_extra() {
    while read -r file effect style mode encoded <&3; do
        [ "$effect" = "$1" ] || continue
        copy=$copies/$(printf %s "$file" | tr / %)
        text=$(printf %s "$encoded" | base64 -d && echo .)
        text=${text%.}
        "$2"
    done 3<<END
$extras
END
}

report_extra() {
    echo "extra:$file"
    show_later "$copy" "$file"
    [ ! -f "$file" ] || echo "mode$file:$(stat -L -c %a "$file")"
}

write_extra() {
    [ ! -d "$file" ] || fail "$file is a folder on the host"
    if [ ! -e "$copy" ]; then
        mkdir -p "$copies" "$replaced"
        [ ! -e "$file" ] || cp -an "$file" "$replaced/${copy##*/}"
        put "$copy" 600 "$effect $style none
"
    fi
    put "$file" "$mode" "$text"
}

note_extra() {
    put "$copy" 600 "$effect $style $mode
$text"
}

is_listed() {
    printf %s "$extras" | cut -d ' ' -f 1 | grep -qxF "$file"
}

remove_extra() {
    original=$replaced/${copy##*/}
    if [ -e "$original" ] || [ -L "$original" ]; then cp -a --remove-destination "$original" "$file"; else rm -f "$file"; fi
    changed=yes
}

remove_unlisted() {
    is_listed || remove_extra
}

forget_unlisted() {
    is_listed || rm -f "$copy" "$replaced/${copy##*/}"
}

put_back_extra() {
    if [ "$mode" = none ]; then
        remove_extra
        rm -f "$copy" "$replaced/${copy##*/}"
    else
        text=$(tail -n +2 "$copy" && echo .)
        put "$file" "$mode" "${text%.}"
    fi
}

# Follows a change to the files that take no restart. A distribution may define its own.
activate_files() {
    :
}

# write_extras EFFECT
write_extras() {
    each_extra "$1" write_extra
    each_copy "$1" remove_unlisted
}

note_extras() {
    each_extra "$1" note_extra
    each_copy "$1" forget_unlisted
}
