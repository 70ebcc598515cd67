#!/usr/bin/env bash
# A Mandarin tutor trained from scratch on AISHELL-1 (OpenSLR 33) and Primewords (OpenSLR 47).
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag url https://www.openslr.org/resources "where the corpus archives are"
test_sets=(valid test)

prepare_data() {
    local aishell=$corpus primewords=$corpus
    if [ -z "$corpus" ]; then
        download "$url/33/data_aishell.tgz" "${aishell:=$work_dir/downloads/aishell}"
        download "$url/47/primewords_md_2018_set1.tar.gz" "${primewords:=$work_dir/downloads/primewords}"
    fi
    "$python" "$recipe/../../aishell/asr/local/data.py" "$aishell" "$data/aishell" "$work_dir/downloads/aishell_wav"
    "$python" "$recipe/local/primewords.py" "$primewords" "$data/primewords"
    speechtask prepare "$data/aishell/train" "$data/primewords" --output_dir "$data/train" --overwrite
    for name in valid test; do speechtask prepare "$data/aishell/$name" --output_dir "$data/$name" --overwrite; done
}

run_recipe "$@"
