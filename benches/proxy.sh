#!/usr/bin/env bash
# The proxy beside nginx with limit_req, under wrk, on loopback: one worker each, the same upstream.
# Needs nginx, wrk and taskset. The proxies get one core, and wrk and the upstream share the other.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --quiet --release --features proxy

folder=$(mktemp -d)
started=()
trap 'kill "${started[@]}"; wait; rm -r "$folder"' EXIT
read -r upstream theirs ours < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(s.getsockname()[1] for s in sockets))')

start_nginx() { # name, core, contents of the http block
  echo "daemon off; pid $1.pid; worker_processes 1; events {}
    http { access_log off; keepalive_requests 100000000; $3 }" >"$folder/$1.conf"
  taskset -c "$2" nginx -p "$folder" -e stderr -c "$1.conf" &
  started+=($!)
}
start_nginx upstream 0 "server { listen 127.0.0.1:$upstream; default_type application/json;
  return 200 '{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"content\":[]}}'; }"
start_nginx limiter 1 "limit_req_zone \$binary_remote_addr zone=callers:10m rate=1000000r/s;
  upstream mcp { server 127.0.0.1:$upstream; keepalive 64; keepalive_requests 100000000; }
  server { listen 127.0.0.1:$theirs; location / {
    limit_req zone=callers burst=1000000 nodelay;
    proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection '';
    proxy_set_header Host \$http_host; proxy_set_header X-Forwarded-For \$remote_addr; } }"

printf '[[endpoint]]\npath = "/mcp"\nrequests = "1000000/s"\ntool_calls = "1000000/s"\n' >"$folder/limits.toml"
RUST_LOG=warn taskset -c 1 target/release/mcp-rate-limit \
  --upstream "http://127.0.0.1:$upstream" --listen "127.0.0.1:$ours" --config "$folder/limits.toml" &
started+=($!)

cat >"$folder/call.lua" <<'LUA'
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Accept"] = "application/json, text/event-stream"
wrk.body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":{"query":"rust"}}}'
LUA
rate() {
  taskset -c 0 wrk -t1 -c32 -d2s -s "$folder/call.lua" "http://127.0.0.1:$1/mcp" |
    awk '/Non-2xx|Socket errors/ { print > "/dev/stderr"; exit 1 } /Requests\/sec/ { print int($2) }'
}
sleep 1
for _ in {1..11}; do
  proxy=$(rate "$ours")
  nginx=$(rate "$theirs")
  awk -v a="$proxy" -v b="$nginx" 'BEGIN { printf "mcp-rate-limit %d/s, nginx %d/s: %.2fx\n", a, b, a / b }'
done | sort -k5 | cat -n
