#!/usr/bin/env bash
# Fine-tune XLS-R on Chilean Spanish (OpenSLR 71), or with --corpus and --language on your own recordings.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag language "" "the corpus's language code, for spelling out numbers; es for Chilean Spanish"
flag clips_per_folder "" "how many clips to take from each folder, or all; 1600 for Chilean Spanish, and otherwise all"
flag url https://www.openslr.org/resources/71 "where the corpus archives are"
test_sets=(valid)

# Another corpus may be in any language, and Spanish number words would corrupt its transcripts.
data_flags() {
    if [ "$stage" -gt 1 ] && [ -e "$data/language" ]; then
        language=${language:-$(cat "$data/language")}
    elif [ -z "$corpus" ] || compgen -G "$corpus/es_cl_*" >/dev/null; then
        language=${language:-es} clips_per_folder=${clips_per_folder:-1600}
    fi
    [ "$clips_per_folder" != all ] || clips_per_folder=""
    data_key="$clips_per_folder $language"
}

prepare_data() {
    if [ -z "$corpus" ]; then
        for name in es_cl_female es_cl_male; do download "$url/$name.zip" "$work_dir/downloads/$name"; done
    fi
    allow_bad_clips speechtask prepare "${corpus:-$work_dir/downloads}" --output_dir "$data" --valid_share 0.1 \
        ${clips_per_folder:+--max_per_source "$clips_per_folder"} --overwrite
    echo "$language" >"$data/language"
}

run_recipe "$@"
