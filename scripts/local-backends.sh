#!/usr/bin/env bash
# Installs llama.cpp and Ollama from conda-forge, starts each on loopback with SmolLM2-135M-Instruct,
# and holds a 60-turn chat with it: direct, and through a trimtab that is told nothing but the URL.
# Needs micromamba, curl and Python. Everything is kept under target/local-backends (about 2 GB).
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
work=$root/target/local-backends
mkdir -p "$work/model"
cd "$work"

[ -d llama ] || micromamba create -qy -p ./llama -c conda-forge 'llama.cpp=*=cpu*'
[ -d ollama ] || micromamba create -qy -p ./ollama -c conda-forge 'ollama=*=cpu*'
[ -d venv ] || { python3 -m venv venv && venv/bin/pip install -q openai; }
for file in config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json; do
  [ -f "model/$file" ] || curl -fsSL --remove-on-error -o "model/$file" \
    "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/$file"
done
[ "${1:-}" != --install-only ] || exit 0

trimtab=${TRIMTAB_BIN:-$root/target/release/trimtab}
[ -n "${TRIMTAB_BIN:-}" ] || (cd "$root" && cargo build --release --bin trimtab)

trap 'jobs -p | xargs -r kill' EXIT
wait_for() { curl -fsS -o /dev/null --retry 60 --retry-delay 1 --retry-all-errors "$1" 2>/dev/null; }

export HOME=$work OLLAMA_HOST=127.0.0.1:18434 OLLAMA_MODELS=$work/store OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=512
ollama/bin/ollama serve >ollama.log 2>&1 &
wait_for "http://$OLLAMA_HOST/api/ps"
if [ ! -f smol.gguf ]; then
  # Ollama converts the weights, and llama.cpp reads the result.
  echo 'FROM .' >model/Modelfile
  (cd model && ../ollama/bin/ollama create smol >/dev/null 2>&1)
  blob=$(ollama/bin/ollama show smol --modelfile | sed -n 's/^FROM //p')
  llama/bin/llama-quantize "$blob" smol.gguf Q8_0 >/dev/null 2>&1
fi
llama/bin/llama-server -m smol.gguf -a smol -c 512 --parallel 1 --cache-ram 0 --host 127.0.0.1 --port 18080 --offline >llama.log 2>&1 &
wait_for http://127.0.0.1:18080/health

venv/bin/python "$root/scripts/local_backends.py" "$trimtab" llama.cpp=http://127.0.0.1:18080 "Ollama=http://$OLLAMA_HOST"
