#!/usr/bin/env bash
# Spoken digit strings from the Free Spoken Digit Dataset.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag held_out "" "a speaker to keep out of training, and to test on"
flag url https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip "the corpus archive"
test_sets=(test_digits test_strings)
language=en

configure() { variant=${held_out:+without_$held_out}; }

prepare_data() {
    [ -n "$corpus" ] || download "$url" "$work_dir/downloads/fsdd"
    "$python" "$recipe/local/data.py" "${corpus:-$work_dir/downloads/fsdd}" "$data" ${held_out:+--held_out "$held_out"}
}

run_recipe "$@"
