#!/usr/bin/env bash
# Fine-tune Whisper on one language of Common Voice, and score it before and after on the corpus's own test set.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag language "" "the language's code; by default the name of the corpus folder, such as fa or sv-SE"
flag pretrained openai/whisper-base "the model to start from"
flag max_train_clips "" "train on at most this many clips, chosen at random"

configure() {
    [ -n "$corpus$language" ] || fail "$how_to_get"
    language=${language:-$(basename "$corpus")}
    variant=$language baseline=$pretrained data_key=$max_train_clips
    train_flags=(--pretrained "$pretrained" ${train_flags[@]+"${train_flags[@]}"})
}
how_to_get="Common Voice cannot be fetched without accepting its terms. Download a language, and pass --corpus DIR."

prepare_data() {
    [ -n "$corpus" ] || fail "$how_to_get"
    for name in train dev test; do
        [ -f "$corpus/$name.tsv" ] || fail "$corpus has no $name.tsv. --corpus is one language's folder, which holds clips/."
    done
    allow_bad_clips speechtask prepare "$corpus/train.tsv" --output_dir "$data/train" --overwrite \
        ${max_train_clips:+--max_per_source "$max_train_clips"}
    # Validation decodes every clip, and a thousand are enough to choose by.
    allow_bad_clips speechtask prepare "$corpus/dev.tsv" --output_dir "$data/valid" --overwrite --max_per_source 1000
    allow_bad_clips speechtask prepare "$corpus/test.tsv" --output_dir "$data/test" --overwrite
}

decode_baseline() {
    # A language that the untuned model lacks cannot be asked of it, so there it goes by what it hears.
    local conf=$exp/model/config.yaml asked=()
    if grep -q '^  language_token: null' "$conf" && grep -q '^  multilingual: true' "$conf"; then
        asked=(--language "$language")
    fi
    decode "$baseline" "$@" ${asked[@]+"${asked[@]}"}
}

run_recipe "$@"
