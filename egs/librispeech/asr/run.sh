#!/usr/bin/env bash
# English recognition on LibriSpeech (OpenSLR 12).
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag setting small "small trains on dev-clean; 100 and 960 on so many hours"
flag url https://www.openslr.org/resources/12 "where the corpus archives are"
language=en

configure() {
    case $setting in
    small) train_parts=(dev-clean) valid_parts=() test_parts=(test-clean) ;;
    100) train_parts=(train-clean-100) ;;
    960) train_parts=(train-clean-100 train-clean-360 train-other-500) ;;
    *) fail "--setting is small, 100 or 960, not '$setting'" ;;
    esac
    if [ "$setting" != small ]; then
        valid_parts=(dev-clean dev-other) test_parts=(test-clean test-other) variant=${setting}h
        [ "$config" != "$recipe/conf/train.yaml" ] || config=$recipe/conf/train_$variant.yaml tag=${tag:-train_$variant}
    fi
    test_sets=("${test_parts[@]/-/_}")
}

prepare_data() {
    local downloads=$work_dir/downloads
    for part in "${train_parts[@]}" ${valid_parts[@]+"${valid_parts[@]}"} "${test_parts[@]}"; do
        [ -n "$corpus" ] || download "$url/$part.tar.gz" "$downloads/$part"
    done
    "$python" "$recipe/local/data.py" "${corpus:-$downloads}" "$data" --train "${train_parts[@]}" \
        --valid ${valid_parts[@]+"${valid_parts[@]}"} --test "${test_parts[@]}"
}

run_recipe "$@"
