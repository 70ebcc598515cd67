#!/usr/bin/env bash
# Pretraining on spoken digits without their labels, then fine-tuning on one take of each, against training from scratch.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag url https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip "the corpus archive"
config=$recipe/conf/wav2vec2.yaml
scratch_config=$recipe/conf/scratch.yaml
seeds="1 2 3"
test_sets=(test_digits test_strings)
language=en

prepare_data() {
    [ -n "$corpus" ] || download "$url" "$work_dir/downloads/fsdd"
    "$python" "$recipe/../asr/local/data.py" "${corpus:-$work_dir/downloads/fsdd}" "$data" --for_pretraining
}

run_recipe "$@"
