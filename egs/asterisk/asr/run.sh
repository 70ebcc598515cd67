#!/usr/bin/env bash
# Adapt an English wav2vec2 to Spanish, with the half hour of telephone prompts that Debian packages for Asterisk.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag commonvoice "" "a Spanish Common Voice TSV or folder, as a second test set"
flag baseline facebook/wav2vec2-base-960h "the untuned model to score as well"
language=es

configure() {
    data_key=$commonvoice
    [ -z "$commonvoice" ] || test_sets+=(commonvoice)
}

fetch_packages() { # unpacked, not installed, so no root is needed
    command -v apt-get >/dev/null || fail "without apt-get, unpack the two Debian packages yourself and pass --corpus DIR"
    mkdir -p "$1"
    (cd "$1" && apt-get download asterisk-core-sounds-es asterisk-core-sounds-es-wav) ||
        fail "cannot download the Debian packages. Run apt-get update, or pass --corpus DIR."
    for package in "$1"/*.deb; do dpkg-deb --extract "$package" "$1"; done
}

prepare_data() {
    [ -n "$corpus" ] || fetch_packages "$work_dir/downloads"
    "$python" "$recipe/local/data.py" "${corpus:-$work_dir/downloads}" "$data"
    [ -z "$commonvoice" ] || speechtask prepare "$commonvoice" --output_dir "$data/commonvoice" --overwrite
}

run_recipe "$@"
