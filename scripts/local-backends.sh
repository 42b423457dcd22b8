#!/usr/bin/env bash
# Tries trimtab on real llama.cpp and Ollama, from conda-forge, on loopback.
#   local-backends.sh chats            40 turns in each API, with SmolLM2-135M at a window of 1,024
#   local-backends.sh questions FILE   LoCoMo's questions, with SmolLM2-360M at a window of 2,048
# Needs micromamba, curl and Python. Everything is kept under target/local-backends (about 4 GB).
set -euo pipefail
case ${1:-} in
chats) size=135M window=1024 ;;
questions) size=360M window=2048 questions=$(realpath "$2") ;;
*) sed -n '2,5s/^# //p' "$0" && exit 2 ;;
esac
cd "$(dirname "$0")/.."
root=$PWD
work=$root/target/local-backends
[ -n "${TRIMTAB_BIN:-}" ] || cargo build --release --bin trimtab
export TRIMTAB_BIN=${TRIMTAB_BIN:-$root/target/release/trimtab} PYTHONDONTWRITEBYTECODE=1
mkdir -p "$work/$size"
cd "$work"

[ -d llama ] || micromamba create -qy -p ./llama -c conda-forge 'llama.cpp=*=cpu*'
[ -d ollama ] || micromamba create -qy -p ./ollama -c conda-forge 'ollama=*=cpu*'
[ -d venv ] || python3 -m venv venv
venv/bin/pip install -q anthropic ollama openai
for file in config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json; do
  [ -f "$size/$file" ] || curl -fsSL --remove-on-error -o "$size/$file" \
    "https://huggingface.co/HuggingFaceTB/SmolLM2-$size-Instruct/resolve/main/$file"
done

trap 'jobs -p | xargs -r kill' EXIT
wait_for() { curl -fsS -o /dev/null --retry 60 --retry-delay 1 --retry-all-errors "$1" 2>/dev/null; }
export HOME=$work PATH=$work/venv/bin:$work/ollama/bin:$work/llama/bin:$PATH
export OLLAMA_HOST=127.0.0.1:18434 OLLAMA_MODELS=$work/store-$size OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=$window
# Only its debug log tells that it has dropped messages.
OLLAMA_DEBUG=1 ollama serve >ollama.log 2>&1 &
wait_for "http://$OLLAMA_HOST/api/ps"
# Ollama converts the weights, and llama.cpp reads the result.
echo 'FROM .' >"$size/Modelfile"
(cd "$size" && ollama create smol --quantize q8_0 >/dev/null 2>&1)

case $1 in
chats)
  llama-server -m "$(ollama show smol --modelfile | sed -n 's/^FROM //p')" -a smol -c "$window" --parallel 1 \
    --cache-ram 0 --host 127.0.0.1 --port 18080 --offline >llama.log 2>&1 &
  wait_for http://127.0.0.1:18080/health
  python "$root/scripts/local_chats.py" http://127.0.0.1:18080 "http://$OLLAMA_HOST" ollama.log
  ;;
# conda-forge's llama.cpp is built without AVX, and would take an hour over these.
questions) python "$root/scripts/local_questions.py" "http://$OLLAMA_HOST" "$questions" ;;
esac
