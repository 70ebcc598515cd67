#!/usr/bin/env bash
# Mandarin recognition on AISHELL-1 (OpenSLR 33).
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag url https://www.openslr.org/resources/33/data_aishell.tgz "the corpus archive"
test_sets=(valid test)
language=zh

prepare_data() {
    [ -n "$corpus" ] || download "$url" "$work_dir/downloads/aishell"
    "$python" "$recipe/local/data.py" "${corpus:-$work_dir/downloads/aishell}" "$data" "$work_dir/downloads/aishell_wav"
}

run_recipe "$@"
