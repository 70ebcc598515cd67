#!/usr/bin/env bash
# Fine-tune XLS-R on Chilean Spanish (OpenSLR 71), or with --corpus and --language on your own recordings.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag language "" "the corpus's language code, for spelling out numbers; es for the downloaded corpus"
flag clips_per_folder 1600 "how many clips to take from each folder, or all"
flag url https://www.openslr.org/resources/71 "where the corpus archives are"
test_sets=(valid)

configure() {
    data_key=$clips_per_folder
    # Another corpus may be in any language, and Spanish number words would corrupt its transcripts.
    if [ -z "$corpus" ] || compgen -G "$corpus/es_cl_*" >/dev/null; then language=${language:-es}; fi
}

prepare_data() {
    local cap=$clips_per_folder
    [ "$cap" != all ] || cap=""
    if [ -z "$corpus" ]; then
        for name in es_cl_female es_cl_male; do download "$url/$name.zip" "$work_dir/downloads/$name"; done
    fi
    allow_bad_clips speechtask prepare "${corpus:-$work_dir/downloads}" --output_dir "$data" --valid_share 0.1 \
        ${cap:+--max_per_source "$cap"} --overwrite
}

run_recipe "$@"
