# `make bench PEER=path/to/cubin_function_patch.h` adds that library to the comparison.
.PHONY: bench bench-programs
bench:
	scripts/setup.sh bench
	$(MAKE) $(PARALLEL) bench-programs
	PYTHONPATH=tests $(TOOLS)/venv/bin/python scripts/bench/main.py $(PART)

JIT_LINK := $(firstword $(wildcard $(CUDA_INCLUDE)/../lib*/libnvJitLink.so.13))
BENCH_COMPILE = $(COMPILE) -Itests/clients tests/clients/routes.c

bench-programs: test-programs
	@mkdir -p $(BUILD)/bench
	$(BENCH_COMPILE) $(if $(PEER),-w -DPEER='"$(abspath $(PEER))"') scripts/bench/splice.c $(BUILD)/libcubinsplice.a \
		$(BUNDLED) -lelf $(JIT_LINK) -Wl,-rpath,$(abspath $(dir $(JIT_LINK))) -o $(BUILD)/bench/splice
	$(BENCH_COMPILE) scripts/bench/host.c $(INTERNAL) -Wl,--gc-sections $(BUNDLED) -lelf -o $(BUILD)/bench/host
	$(BENCH_COMPILE) scripts/bench/running.c -o $(BUILD)/bench/running
	$(CC) -shared -x c /dev/null -o $(BUILD)/bench/empty.so
