#!/usr/bin/env bash
# Runs a page's commands as a reader who has installed tessera would, but offline.
#
#   follow.sh PREFIX SCRATCH_FOLDER SCRIPT
set -euo pipefail
export TESSERA_PREFIX=$1 PATH=$1/bin:$PATH HF_HUB_CACHE=$2/hub HF_HUB_OFFLINE=1
source=$(cd "$(dirname "$0")/../.." && pwd)
cd "$2"

# A tiny chat model stands in the cache for each model that the pages download.
for id in HuggingFaceTB/SmolLM2-135M-Instruct Qwen/Qwen3-0.6B; do
  grep -qF $id "$3" || continue
  repository=$HF_HUB_CACHE/models--${id/\//--} commit=0123456789abcdef0123456789abcdef01234567
  mkdir -p "$repository"/{refs,snapshots}
  printf %s $commit >"$repository/refs/main"
  tessera train --model qwen3-tiny --set num_hidden_layers=1 --set hidden_size=64 --set intermediate_size=64 \
    --set vocab_size=768 --set max_position_embeddings=256 --tokenizer "$source/tests/data/text" --chat-template chatml \
    --data "$source/docs/guides/chats.jsonl" --batch 1 --steps 1 --out stand-in >&2
  mv stand-in "$repository/snapshots/$commit"
done

# The README's commands are run in the checkout.
mkdir work
cd work
if grep -q 'build/bin/' "$3"; then
  mkdir build
  ln -s "$TESSERA_PREFIX/bin" build
  ln -s "$source"/{LICENSE,docs} .
fi
exec bash -euxo pipefail "$3"
