# Time each replacement against its original while the program runs. See docs/ab.md.
#   cubinshim run --config ab.yaml -- ./app
#   cubinshim report events.*.jsonl

dir: patches
ab: true
report: events.%p.jsonl
