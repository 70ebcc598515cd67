#!/usr/bin/env bash
# The Mandarin tutor: whisper-tiny's encoder, fine-tuned on Common Voice sentences and audio-cmn's syllables and words.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag audio_cmn "" "audio-cmn, with the folders syllables and words"
flag noise "" "a folder of recorded noises, such as ESC-10"
flag first_config "$recipe/conf/first_pass.yaml" "the config of the first pass; empty for one pass"
test_sets=(valid test)

configure() {
    data_key="$audio_cmn $noise"
    [ -z "$audio_cmn" ] || test_sets+=(test_words)
}

prepare_data() {
    [ -n "$corpus" ] || fail "Common Voice cannot be fetched without accepting its terms. Download zh-CN, and pass --corpus DIR."
    "$python" "$recipe/local/data.py" "$corpus" "$data" ${audio_cmn:+--audio_cmn "$audio_cmn"} ${noise:+--noise "$noise"}
}

data_flags() { train_flags=(--noise_scp "$data/noise" ${train_flags[@]+"${train_flags[@]}"}); }

train_model() {
    local first=$work_dir/exp/first_pass start=()
    if [ -n "$first_config" ]; then
        once "$first/.done" "$(checksum "$first_config" "$data"/train/*)" \
            train_task "$task" "$first_config" train "$first" "${train_flags[@]}"
        start=(--pretrained "$first" --aligner "$first")
    fi
    train_task "$task" "$config" train "$exp" ${start[@]+"${start[@]}"} "${train_flags[@]}"
}

run_recipe "$@"
