#!/bin/sh
# The main job from end to end. Its files go to build/demo, or to the folder given.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-build/demo}"
cd "${1:-build/demo}"
unset TILETUNE_DB TILETUNE_DEVICE
rm -f tiletune.db
cp -R "$examples/akg" "$examples/llama_layer.csv" .

step() {
    printf '\n$ tiletune %s\n' "$*"
    tiletune "$@"
}

step seed akg/repository.json
step tune llama_layer.csv akg/kernel_meta
step query matmul m=300,320 k=4096 n=4096 trans_b=true
step build matmul m=300 k=4096 n=4096 trans_b=true --emit header -o tiling.h
grep -E '_(M0|K0|N0|BLOCKDIM) ' tiling.h
step export --format akg -o tiling.json

if command -v "${CC:-cc}" >/dev/null; then
    step tune matmul m=96 k=768 n=3072 dtype=float32 --device cpu --trials 12
    printf '\n$ python cpu_speedup.py\n'
    # These would hold OpenBLAS to slower code, and flatter us.
    unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
    python "$examples/cpu_speedup.py"
else
    printf '\nThere is no C compiler here, so the step on the CPU is left out.\n'
fi
