# The test driver, and the programs and libraries that the tests run. $(BUILD) picks the flavour.
T := $(BUILD)/tests
NEIGHBOURS := wraps_libc hooks_dlsym exports_driver_calls carries_libraries fails_allocation breaks_files
PLAIN_COMPILE = $(CC) -std=gnu11 $(DEFINES) $(INCLUDES) $(WARNINGS) -fPIC -g
ROUTES := tests/clients/routes.c tests/clients/routes.h
CLI_PARTS := $(filter-out %/main.o,$(CLI_OBJECTS))

.PHONY: test-programs
test-programs: all $(T)/driver/libcuda.so.1 $(T)/old-driver/libcuda.so.1 $(T)/client $(T)/client-linked $(T)/hosts \
	$(T)/look_ups $(T)/early_loader.so $(NEIGHBOURS:%=$(T)/%.so) \
	$(patsubst tests/native/%.c,$(T)/%,$(wildcard tests/native/*.c))

# Never instrumented: it stands for NVIDIA's library.
$(T)/driver/libcuda.so.1 $(T)/old-driver/libcuda.so.1: $(wildcard tests/driver/*)
	@mkdir -p $(@D)
	$(PLAIN_COMPILE) -O2 -fvisibility=hidden $(if $(findstring old-,$@),-DWITHOUT_LIBRARIES) -shared \
		-Wl,-soname,libcuda.so.1,-Bsymbolic $(filter %.c,$^) $(BUNDLED) -lm -o $@

$(T)/client $(T)/hosts $(T)/look_ups: $(T)/%: tests/clients/%.c $(ROUTES)
	@mkdir -p $(@D)
	$(PLAIN_COMPILE) $(CFLAGS) $(filter %.c,$^) -o $@

$(T)/client-linked: tests/clients/client.c $(ROUTES) $(T)/driver/libcuda.so.1
	$(PLAIN_COMPILE) $(CFLAGS) -DLINKED $(filter-out %.h,$^) -o $@

$(T)/early_loader.so: tests/clients/early_loader.c $(ROUTES)
	@mkdir -p $(@D)
	$(PLAIN_COMPILE) -shared -fvisibility=hidden $(filter %.c,$^) -o $@

$(NEIGHBOURS:%=$(T)/%.so): $(T)/%.so: tests/clients/neighbours.c $(ROUTES)
	@mkdir -p $(@D)
	$(PLAIN_COMPILE) -O0 -shared -D$(shell echo $* | tr a-z A-Z) $(filter %.c,$^) -o $@

# These call the library's and the command's internals.
$(T)/%: tests/native/%.c $(CLI_PARTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(COMPILE) -Icli -Wl,--gc-sections $^ $(BUNDLED) -liberty -lelf -o $@

FUZZ_TARGETS := cubin attributes fatbin scan manifest config events splice
FUZZ_SECONDS ?= 900
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -DARENA_SEPARATE_BLOCKS

$(BUILD)/fuzzer: tests/fuzz/targets.c $(CLI_PARTS) $(INTERNAL)
	$(COMPILE) -Icli -fsanitize=fuzzer -Wl,--gc-sections $^ $(BUNDLED) -liberty -lelf -o $@
	for target in $(FUZZ_TARGETS); do ln -sf fuzzer $(BUILD)/$$target; done

.PHONY: fuzz fuzzers
fuzzers: test-programs
	$(MAKE) BUILD=build/fuzz CC=clang CFLAGS='$(FUZZ_FLAGS)' build/fuzz/fuzzer
	PYTHONPATH=tests $(TOOLS)/venv/bin/python tests/fuzz/seeds.py build/fuzz/corpus

# The largest block is that of an image at its stated limit.
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzz-%: fuzzers
	build/fuzz/$* -max_total_time=$(FUZZ_SECONDS) -timeout=60 -malloc_limit_mb=2100 -rss_limit_mb=4096 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=build/fuzz/found-$*- build/fuzz/corpus/$*
