#!/usr/bin/env bash
# Spoken digit strings from the Free Spoken Digit Dataset.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag held_out "" "a speaker to keep out of training, and to test on"
flag microphones "" "simulate up to this many noisy microphones"
flag channels "" "keep only the first so many of them"
flag url https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip "the corpus archive"
test_sets=(test_digits test_strings)
language=en

configure() {
    variant=${held_out:+_without_$held_out}${microphones:+_${channels:+${channels}_of_}${microphones}_microphones}
    variant=${variant#_}
}

prepare_data() {
    [ -n "$corpus" ] || download "$url" "$work_dir/downloads/fsdd"
    "$python" "$recipe/local/data.py" "${corpus:-$work_dir/downloads/fsdd}" "$data" ${held_out:+--held_out "$held_out"} \
        ${microphones:+--microphones "$microphones"} ${channels:+--channels "$channels"}
}

run_recipe "$@"
