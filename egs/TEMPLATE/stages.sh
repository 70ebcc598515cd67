# The stages of every recipe. A run.sh sources this file, changes some settings, defines prepare_data,
# and calls run_recipe "$@". docs/recipes.md describes it.
set -euo pipefail

template=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
recipe=$(cd "$(dirname "$0")" && pwd)

# Settings that are also flags. A recipe adds its own with `flag`.
flags=() flag_help=""
flag() { # NAME DEFAULT HELP
    flags+=("$1")
    printf -v "$1" %s "$2"
    flag_help+=$(printf '  --%-18s %s' "$1" "$3${2:+ (default: ${2#"$recipe"/})}")$'\n'
}
task=$(basename "$recipe")
last_stages="4 decode, 5 score"
[ "$task" != ssl ] || last_stages="4 fine-tune, 5 compare"
flag stage 1 "first stage: 1 data, 2 check, 3 train, $last_stages"
flag stop_stage 5 "last stage"
flag ngpu auto "GPUs to train on; 0 for the CPU; auto takes one if there is one"
flag corpus "" "the corpus folder; without it, the corpus is downloaded"
flag config "$recipe/conf/train.yaml" "the training config"
flag tag "" "the experiment's name; by default the config's"
flag work_dir "$recipe" "where data/ and exp/ go"

test_sets=(test)  # folders under $data
check_sets=(train valid) # checked in stage 2, with the test sets
language=""       # for cleaning and scoring
variant=""        # names the data folder, where a recipe's flags change the data
data_key=""       # anything else that the data depends on
baseline=""       # a model to score beside the trained one
train_flags=()
allow_pipes=""
configure() { :; } # a recipe's chance to derive settings from its flags
data_flags() { :; } # and from what is under $data
if [ "$task" = ssl ]; then
    flag finetune_config "$recipe/conf/finetune.yaml" "the config of fine-tuning on data/labelled"
    flag scratch_config "" "also train this config from scratch on data/labelled, to compare with"
    flag seeds "" "fine-tune once with each of these, such as '1 2 3'"
fi

fail() { echo "error: $*" >&2; exit 2; }
speechtask() { "$python" -m framework "$@"; }
checksum() { # FILE...: shards are known by the lists beside them, and not read
    for file in "$@"; do [[ $file == *.tar ]] || cat "$file"; done | cksum
}

download() { # URL FOLDER: fetch an archive, and unpack it into FOLDER
    "$python" "$template/download.py" "$1" "$2"
}

parse_flags() {
    while [ $# -gt 0 ]; do
        local name=${1#--}
        name=${name%%=*}
        name=${name//-/_}
        if [ "$1" = -- ]; then
            shift
            train_flags+=("$@")
            return
        elif [ "$1" = --help ] || [ "$1" = -h ]; then
            printf 'usage: %s [flags] [-- flags of `speechtask train`]\n\n%s' "$0" "$flag_help"
            exit 0
        elif [[ $1 != --* || " ${flags[*]} " != *" $name "* ]]; then
            fail "unknown flag $1. See --help; flags for training go after a lone --."
        elif [[ $1 == *=* ]]; then
            printf -v "$name" %s "${1#*=}"
            shift
        else
            [ $# -ge 2 ] || fail "$1 needs a value"
            printf -v "$name" %s "$2"
            shift 2
        fi
    done
}

# once STAMP KEY COMMAND...: run the command unless it has already finished with the same key.
once() {
    local stamp=$1 key=$2 started=$SECONDS
    shift 2
    if [ -e "$stamp" ] && [ "$(tail -n +2 "$stamp")" = "$key" ]; then
        echo "Already done; delete $stamp to do it again." >&2
        return
    fi
    "$@"
    mkdir -p "$(dirname "$stamp")"
    printf '%s\n%s\n' $((SECONDS - started)) "$key" >"$stamp"
}

# Status 1 means that some clips failed. They have been named, and are dropped or count as deletions.
allow_bad_clips() { "$@" || [ $? -eq 1 ]; }

check_data() {
    for name in $(printf '%s\n' "${check_sets[@]}" "${test_sets[@]}" | sort -u); do
        allow_bad_clips speechtask check "$data/$name" ${allow_pipes:+--allow_pipes} ${language:+--language "$language"} >"$data/$name.check"
        tail -n 6 "$data/$name.check" >&2
    done
}

train_task() { # TASK CONFIG SET EXP FLAGS...
    local launcher=("$python" -m framework) language_flags=(${language:+--language "$language"})
    [ "$1" = asr ] || language_flags=()
    if [ "$ngpu" != auto ] && [ "$ngpu" -gt 1 ]; then
        launcher=("$python" -m torch.distributed.run --standalone --nproc_per_node "$ngpu" -m framework)
    fi
    "${launcher[@]}" train "$1" --config "$2" --train_data "$data/$3" --valid_data "$data/valid" --output_dir "$4" \
        --device "$device" ${language_flags[@]+"${language_flags[@]}"} "${@:5}"
}

train_model() { train_task "$task" "$config" train "$exp" ${train_flags[@]+"${train_flags[@]}"}; }

same_origin() { # EXP KEY: a run that began from something else would be resumed or skipped, and its results reported
    mkdir -p "$1"
    [ ! -e "$1/.origin" ] || [ ! -e "$1/model" ] || [ "$(cat "$1/.origin")" = "$2" ] ||
        fail "the pretrained model or the labelled data has changed since $1 was trained. Move or delete that folder."
    echo "$2" >"$1/.origin"
}

fine_tune() {
    [ -e "$exp/model/model.safetensors" ] || fail "$exp holds no model yet. Run stage 3."
    local labelled
    labelled=$(checksum "$data/labelled"/*)
    for seed in ${seeds:-0}; do
        same_origin "$exp/finetuned/seed$seed" "$labelled $(checksum "$exp/model/model.safetensors")"
        [ -z "$scratch_config" ] || same_origin "$work_dir/exp/scratch/seed$seed" "$labelled"
        local flags=(--seed "$seed" ${allow_pipes:+--allow_pipes} ${module_flags[@]+"${module_flags[@]}"})
        once "$exp/finetuned/seed$seed/.done" "$(checksum "$finetune_config" "$exp/model/model.safetensors")" \
            train_task asr "$finetune_config" labelled "$exp/finetuned/seed$seed" --pretrained "$exp" "${flags[@]}"
        [ -z "$scratch_config" ] || once "$work_dir/exp/scratch/seed$seed/.done" "$(checksum "$scratch_config")" \
            train_task asr "$scratch_config" labelled "$work_dir/exp/scratch/seed$seed" "${flags[@]}"
    done
}

compare_models() {
    local models=()
    for seed in ${seeds:-0}; do models+=("$exp/finetuned/seed$seed" ${scratch_config:+"$work_dir/exp/scratch/seed$seed"}); done
    allow_bad_clips speechtask compare --models "${models[@]}" --data "${test_sets[@]/#/$data/}" --output_dir "$exp/compare" --overwrite \
        --device "$device" ${language:+--language "$language"} ${allow_pipes:+--allow_pipes} ${module_flags[@]+"${module_flags[@]}"} >&2
    write_results "$@"
}

decode() { # MODEL SET FOLDER FLAGS...
    mkdir -p "$3"
    local command=(transcribe) output=$3/hyp.txt
    [ "$task" = asr ] || command=(assess --format json --report_dir "$3" --overwrite) output=$3/assessments.jsonl
    allow_bad_clips speechtask "${command[@]}" --model "$1" "$data/$2" --device "$device" ${allow_pipes:+--allow_pipes} \
        ${module_flags[@]+"${module_flags[@]}"} "${@:4}" >"$output"
    [ -s "$output" ] || fail "no clip in $data/$2 could be decoded"
}

decode_baseline() { decode "$baseline" "$@"; } # SET FOLDER

decode_all() {
    [ -e "$exp/model/model.safetensors" ] || fail "$exp holds no model yet. Run stage 3."
    for name in "${test_sets[@]}"; do
        once "$exp/decode/$name/.done" "$(checksum "$exp/model/model.safetensors" "$data/$name"/*)" \
            decode "$exp" "$name" "$exp/decode/$name"
        [ -z "$baseline" ] || once "$exp/baseline/$name/.done" "$baseline $(checksum "$data/$name"/*)" \
            decode_baseline "$name" "$exp/baseline/$name"
    done
}

score() {
    # Clean the text as the model was trained to write it.
    local cleaning=() symbols=$exp/model/symbols.txt
    read -r -a cleaning <<<"$(grep -E '^(language|cleaner):' "$exp/model/config.yaml" | tr -d "' " | sed 's/^/--/; s/:/=/' | xargs)"
    [ ! -e "$symbols" ] || cleaning+=(--non_linguistic_symbols "$symbols")
    for name in "${test_sets[@]}"; do
        [ "$task" = asr ] || continue # assess has measured the model already
        for folder in "$exp/decode/$name" ${baseline:+"$exp/baseline/$name"}; do
            local evaluate=(speechtask evaluate --ref "$data/$name" --hyp "$folder/hyp.txt" --format json --overwrite)
            "${evaluate[@]}" "${cleaning[@]}" >"$folder/score.json" # in the unit that suits the script
            "${evaluate[@]}" "${cleaning[@]}" --unit mixed >"$folder/mer.json"
            "${evaluate[@]}" "${cleaning[@]}" --unit word --report "$folder/wer.html" >"$folder/wer.json"
            "${evaluate[@]}" "${cleaning[@]}" --unit char --report "$folder/cer.html" >"$folder/cer.json"
        done
    done
    write_results "$@"
}

write_results() {
    # The recipe's own RESULTS.md records its published figures, which a run must not replace.
    local results=$work_dir/RESULTS.md
    [ ! "$work_dir" -ef "$recipe" ] || results=$work_dir/exp/RESULTS.md
    "$python" "$template/results.py" --task "$task" --exp "$exp" --data "$data" --sets "${test_sets[@]}" --baseline "$baseline" \
        --ngpu "$ngpu" --output "$results" -- "$@"
}

begin() { # NUMBER TITLE: true if that stage is to run
    [ "$stage" -le "$1" ] && [ "$stop_stage" -ge "$1" ] && echo "== Stage $1: $2" >&2
}

run_recipe() {
    parse_flags "$@"
    [[ $stage$stop_stage =~ ^[0-9]+$ && $ngpu =~ ^([0-9]+|auto)$ ]] || fail "--stage, --stop_stage and --ngpu take numbers"
    for name in config ${finetune_config:+finetune_config} ${scratch_config:+scratch_config}; do
        [ -f "${!name}" ] || [ -f "$recipe/${!name}" ] || fail "the config ${!name} does not exist"
        [ -f "${!name}" ] || printf -v "$name" %s "$recipe/${!name}"
    done
    if [ -n "$corpus" ]; then
        [ -d "$corpus" ] || fail "--corpus $corpus is not a folder"
        corpus=$(cd "$corpus" && pwd)
    fi
    configure
    case $ngpu in auto) device=auto ;; 0) device=cpu ;; *) device=cuda ;; esac
    mkdir -p "$work_dir"
    work_dir=$(cd "$work_dir" && pwd)
    data=$work_dir/data${variant:+/$variant}
    exp=$work_dir/exp/${tag:-$(basename "$config" .yaml)${variant:+_$variant}}
    data_flags
    # Decoding needs the user's own classes too, and every stage the permission to run pipes.
    module_flags=()
    local previous=""
    for word in ${train_flags[@]+"${train_flags[@]}"}; do
        [ "$previous" != --import_module ] || module_flags+=(--import_module "$word")
        [ "$word" != --allow_pipes ] || allow_pipes=yes
        previous=$word
    done
    source "$template/../../tools/environment.sh"

    if begin 1 "prepare the data"; then
        # Any file in the corpus that is newer than the stamp may be a correction.
        if [ -n "$corpus" ] && [ -e "$data/.done" ] && [ -n "$(find -L "$corpus" -newer "$data/.done" -print -quit)" ]; then
            rm "$data/.done"
        fi
        once "$data/.done" "$corpus $data_key" prepare_data
    fi
    [ -e "$data/.done" ] || fail "$data has not been prepared. Run stage 1."
    local data_sum
    data_sum=$(checksum "$data"/{train,valid}/*)
    if begin 2 "check the data"; then once "$data/.checked" "$data_sum" check_data; fi
    if begin 3 train; then once "$exp/.done" "$data_sum $(checksum "$config") $language ${train_flags[*]-}" train_model; fi
    if [ "$task" = ssl ]; then
        if begin 4 fine-tune; then fine_tune; fi
        if begin 5 compare; then compare_models "$@"; fi
    else
        if begin 4 decode; then decode_all; fi
        if begin 5 score; then score "$@"; fi
    fi
}
