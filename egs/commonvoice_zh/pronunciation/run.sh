#!/usr/bin/env bash
# The Mandarin tutor: whisper-tiny's encoder, fine-tuned on Common Voice sentences and audio-cmn's syllables and words.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag audio_cmn "" "audio-cmn, with the folders syllables and words"
test_sets=(valid test)

configure() {
    data_key=$audio_cmn
    [ -z "$audio_cmn" ] || test_sets+=(test_words)
}

prepare_data() {
    [ -n "$corpus" ] || fail "Common Voice cannot be fetched without accepting its terms. Download zh-CN, and pass --corpus DIR."
    "$python" "$recipe/local/data.py" "$corpus" "$data" ${audio_cmn:+--audio_cmn "$audio_cmn"}
}

data_flags() { train_flags=(--noise_scp "$data/noise" ${train_flags[@]+"${train_flags[@]}"}); }

run_recipe "$@"
