#!/bin/sh
# Sends a conversation of 4,001 messages and shows what trimtab did with it.
set -eu

history=$(yes '{"role":"user","content":"And then?"},{"role":"assistant","content":"It went on raining."},' | head -n 2000)
printf '{"model":"%s","messages":[%s{"role":"user","content":"How did it end?"}]}' "${MODEL:-sim}" "$history" |
  curl --silent --show-error --fail-with-body --include "${OPENAI_BASE_URL:-http://127.0.0.1:8484/v1}/chat/completions" \
    --header "Authorization: Bearer ${OPENAI_API_KEY:-none}" --header 'Content-Type: application/json' --data-binary @-
echo
