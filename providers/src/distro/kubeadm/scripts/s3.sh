# shellcheck shell=sh disable=SC2154
# Signs requests as AWS Signature Version 4 asks. The curl of EL9 and Ubuntu 22.04 cannot sign an upload, and openssl
# would take the key as an argument, so only the shell's own commands see it.
bucket_file=$own/s3-bucket

# bytes_of HEX MASK: those bytes, each XORed with MASK.
bytes_of() {
    while [ -n "$1" ]; do
        printf %b "\\0$(printf %o $((0x${1%"${1#??}"} ^ $2)))"
        set -- "${1#??}" "$2"
    done
}

sha256() {
    sha256sum | cut -c -64
}

# hmac HEX_KEY TEXT
hmac() {
    block=$1
    [ ${#block} -le 128 ] || block=$(bytes_of "$block" 0 | sha256)
    while [ ${#block} -lt 128 ]; do block=${block}00; done
    inner=$({ bytes_of "$block" 54 && printf %s "$2"; } | sha256)
    { bytes_of "$block" 92 && bytes_of "$inner" 0; } | sha256
}

# ask_s3 METHOD SNAPSHOT [FILE]: prints why it failed. Call it in a subshell: kubeadm would copy the proxy's login into the cluster.
ask_s3() {
    { read -r site && read -r folder && read -r region; } <"$bucket_file"
    { read -r access_key && read -r secret_key; } <"$own/s3-keys"
    use_proxy
    now=$(date -u +%Y%m%dT%H%M%SZ)
    content=$(sha256 <"${3:-/dev/null}")
    signed='host;x-amz-content-sha256;x-amz-date'
    headers=$(printf 'host:%s\nx-amz-content-sha256:%s\nx-amz-date:%s' "${site#*://}" "$content" "$now")
    request=$(printf '%s\n%s\n\n%s\n\n%s\n%s' "$1" "$folder$2" "$headers" "$signed" "$content" | sha256)
    signing_key=$(printf AWS4%s "$secret_key" | od -An -v -tx1 | tr -d ' \n')
    for part in "${now%T*}" "$region" s3 aws4_request; do signing_key=$(hmac "$signing_key" "$part"); done
    scope=${now%T*}/$region/s3/aws4_request
    signature=$(hmac "$signing_key" "$(printf 'AWS4-HMAC-SHA256\n%s\n%s\n%s' "$now" "$scope" "$request")")
    answer=$(printf '%s\nauthorization: AWS4-HMAC-SHA256 Credential=%s, SignedHeaders=%s, Signature=%s\n' \
        "$headers" "$access_key/$scope" "$signed" "$signature" |
        curl -sS --globoff --connect-timeout 20 --speed-limit 1000 --speed-time 60 --request "$1" --header @- \
            ${3:+--upload-file "$3"} --write-out '\n%{http_code}' "$site$folder$2" 2>&1) || true
    case $answer in *[!0-9]2[0-9][0-9]) return 0 ;; esac
    # The rest of S3's answer may quote the access key.
    printf '%s\n' "$answer" | sed -n 's/.*<Code>\([A-Za-z]*\)<.*/\1/p; /^curl:/p; $s/^/status /p' | head -n 1
    return 1
}

# upload SNAPSHOT
upload() {
    why=$(ask_s3 PUT "$1" "$snapshots/$1") || fail "$1 is saved on a server, but S3 did not take it: $why"
    echo uploaded:yes
}

# prune_s3 SNAPSHOT RETENTION: counts only what this server has uploaded, so a failing upload never empties the bucket.
prune_s3() {
    uploads=$snapshots/.uploads
    echo "$1" >>"$uploads"
    while [ "$(wc -l <"$uploads")" -gt "$2" ]; do
        oldest=$(head -n 1 "$uploads")
        why=$(ask_s3 DELETE "$oldest") || fail "S3 did not delete $oldest: $why"
        sed -i 1d "$uploads"
    done
}
