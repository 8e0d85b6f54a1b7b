#!/bin/sh
# Run the example on one machine: run.sh DATA OUT [--set KEY=VALUE]...
# DATA holds a folder of wells for each site (site-*) and one to score on (blind).
set -eu
here=$(cd "$(dirname "$0")" && pwd) data=$(cd "$1" && pwd)
mkdir -p "$2" && cd "$2" && shift 2

fedrock server init server --template "$here/plan.yaml" --model "$here/model.py" "$@"
for wells in "$data"/site-*; do
    site=$(basename "$wells")
    fedrock client init "$site" --name "$site" --data "$wells" --model "$here/model.py"
    fedrock -C server server admit "$PWD/$site/outbox/$site.enrol.safetensors"
done
fedrock -C server server start

status() {
    fedrock -C server status --json | python3 -c "import json, sys; print(json.load(sys.stdin)['$1'])"
}
# Real sites compare the fingerprint with each other by phone.
fingerprint=$(status fingerprint)
for site in site-*; do
    fedrock -C "$site" client join "$PWD/server/outbox/round-0000.global.safetensors" --fingerprint "$fingerprint"
done

# Each cp stands for a trip through a firewall.
while [ "$(status state)" != finished ]; do
    for site in site-*; do
        fedrock -C "$site" client train
        cp "$site"/outbox/round-* server/inbox/
    done
    fedrock -C server server aggregate inbox/
    for site in site-*; do cp server/outbox/round-* "$site/inbox/"; done
done

fedrock -C "$site" client train
fedrock -C "$site" predict "$data/blind" --out "$PWD/porosity.csv"
fedrock -C "$site" evaluate "$data/blind" --json
