#!/bin/sh
# fuzz.sh FOLDER SECONDS [TARGET...]: run the fuzzer built in FOLDER. What it learns and finds stays there.
set -eu

folder=$1 seconds=$2
shift 2
fuzzer=$folder/debug/fuzzer
targets=${*:-$("$fuzzer")}

status=0
for target in $targets; do
    log=$folder/$target.log
    # A log's entries start on blocks of 4096 bytes.
    if [ "$target" = redo-log ]; then length=12288; else length=2048; fi
    if "$fuzzer" "$target" "$folder/corpus/$target" -max_total_time="$seconds" -timeout=20 -max_len="$length" \
        -artifact_prefix="$folder/$target-" 2>"$log"; then
        echo "$target: $(tail -n 1 "$log")"
    else
        echo "$target FAILED; see $log"
        grep -E 'Fatal error|Test unit written|^Base64' "$log" || true
        status=1
    fi
done
exit "$status"
