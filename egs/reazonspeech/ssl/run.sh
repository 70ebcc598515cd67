#!/usr/bin/env bash
# wav2vec2 Base, pretrained on ReazonSpeech v2, fine-tuned with CTC, and compared on Japanese test sets.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag labelled_archives 4096 "fine-tune on the first so many archives"
flag valid_clips 2000 "validate on the last so many clips"
flag jsut "" "the JSUT corpus, for its BASIC5000"
flag commonvoice "" "Common Voice ja, for its test.tsv"
flag tedx "" "TEDxJP-10K, as its own script composes it"
flag jsut_book "" "JSUT-book, each recording of which is scored whole"
language=ja
check_sets=(valid) # decoding all 35,000 hours would take days, and training names bad clips too

configure() {
    test_sets=() test_flags=()
    for name in jsut commonvoice tedx jsut_book; do
        [ -z "${!name}" ] || test_sets+=("$name") test_flags+=("--$name" "${!name}")
    done
    [ ${#test_sets[@]} -gt 0 ] || test_sets=(valid)
    data_key="$labelled_archives $valid_clips ${test_flags[*]-}"
}

prepare_data() {
    [ -n "$corpus" ] || fail "ReazonSpeech cannot be fetched without accepting its terms. Download it, and pass --corpus DIR."
    "$python" "$recipe/local/evaluation_sets.py" "$data" ${test_flags[@]+"${test_flags[@]}"}
    "$python" "$recipe/local/data.py" "$corpus" "$data" --labelled_archives "$labelled_archives" --valid_clips "$valid_clips"
}

run_recipe "$@"
