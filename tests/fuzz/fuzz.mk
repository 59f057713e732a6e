FUZZ_TARGETS := cubin attributes fatbin scan manifest config events splice excerpt record wheel host
FUZZ_SECONDS ?= 900
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -DARENA_SEPARATE_BLOCKS

$(BUILD)/fuzzer: tests/fuzz/targets.c $(CLI_PARTS) $(INTERNAL)
	$(COMPILE) -Icli -fsanitize=fuzzer -Wl,--gc-sections $^ $(BUNDLED) -liberty -lelf -lz -lm -o $@
	for target in $(FUZZ_TARGETS); do ln -sf fuzzer $(BUILD)/$$target; done

.PHONY: fuzz fuzzers
fuzzers:
	scripts/setup.sh test lint
	$(MAKE) $(PARALLEL) test-programs
	$(MAKE) $(PARALLEL) BUILD=build/fuzz CC=clang CFLAGS='$(FUZZ_FLAGS)' build/fuzz/fuzzer
	PYTHONPATH=tests $(TOOLS)/venv/bin/python tests/fuzz/seeds.py build/fuzz/corpus

# The largest block is that of an image at its stated limit.
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzz-%: fuzzers
	build/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -timeout=60 -malloc_limit_mb=2100 -rss_limit_mb=4096 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=build/fuzz/found-$*- build/fuzz/corpus/$*
