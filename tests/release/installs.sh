#!/usr/bin/env bash
# Installs the wheel with plain pip under one Python, alone and then with each extra, and runs it.
# Usage: tests/release/installs.sh PYTHON [EXTRA ...]
set -euo pipefail
python=$1
shift
project=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_STATE_HOME=$scratch/state XDG_CACHE_HOME=$scratch/cache

git clone -q "$project" source
"$python" -m venv base
base/bin/python -m pip wheel -q --no-deps ./source
wheel=$(echo "$scratch"/tfgda-*.whl)
base/bin/python -m pip install -q "$wheel"

job() {
    case $1 in
        none) tfgda-finetune --steps=20 && tfgda-federate --rounds=3 --output_dir=run && tfgda-report run ;;
        jax*) KERAS_BACKEND=jax tfgda-federate --rounds=3 ;;
        cuda) tfgda-federate --rounds=3 ;;
        privacy) tfgda-federate --rounds=3 --algorithm=fedavg --privacy='fixed(epsilon=8)' ;;
        deploy) python "$scratch/source/benchmarks/sites/demo.py" ;;
        mlflow) tfgda-federate --rounds=3 --log_to=mlflow ;;
        export) tfgda-finetune --steps=2 --method=fast --export=onnx --export=litert ;;
        explain) tfgda-federate --rounds=3 && tfgda-reproduce additive --seeds=1 ;;
        hub) tfgda-federate --rounds=3 && tfgda-finetune --steps=2 --learning_rate=1e-4 --image_size=32 \
            --data="$scratch/source/tests/release/stored/0.1.0/images.npz" ;;
    esac
}

for extra in ${@:-none jax hub privacy deploy mlflow export explain cuda jax-cuda}; do
    # A linked copy of the base is quicker than a new environment. Reinstalling renews its scripts.
    cp -al base "$extra"
    pip=("$scratch/$extra/bin/python" -m pip)
    "${pip[@]}" install -q --force-reinstall --no-deps "$wheel"
    [[ $extra == none ]] || "${pip[@]}" install -q "${wheel}[$extra]"
    "${pip[@]}" check
    (cd "$extra" && PATH=$PWD/bin:$PATH job "$extra") > log
    echo "$("$python" -V), $extra: passed with $("${pip[@]}" freeze | grep -E '^(keras|tensorflow|jax)==' | xargs)"
    rm -rf "$extra"
done
