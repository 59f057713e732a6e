# For a program that fails on GB10: collect what it loads, and apply what comes back. See docs/gb10.md.
#   cubinshim run --config gb10.yaml -- ./app

dir: patches
dump: dump
report: events.%p.jsonl
fix_smem: auto
log: debug
