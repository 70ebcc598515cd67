#!/usr/bin/env bash
# Train, decode and score a tiny recogniser on the synthetic speech in this folder.
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

language=en

prepare_data() {
    for name in train valid test; do
        speechtask prepare "${corpus:-$recipe/synthetic_speech}/$name" --output_dir "$data/$name" --overwrite
    done
}

run_recipe "$@"
