# The suites. Each calls make again after the set-up, which may be what brings the compiler and cuda.h.
PYTEST := $(TOOLS)/venv/bin/pytest -q
EVERY_CORE := -n auto --dist worksteal
# tests/gpu runs apart: its programs need an nvcc that the driver supports, and its driver suits no sanitizer or emulator.
WITHOUT_GPU := --ignore=tests/gpu tests
FOR_GPU := PATH="$(CURDIR)/$(TOOLS)/gpu-toolkit/bin:$$PATH"
# Tests that share a real GPU would disturb each other's times.
ON_GPU_CORES = $(if $(shell nvidia-smi -L >/dev/null 2>&1 && echo real),,$(EVERY_CORE))
KIT := build/gpu-kit
# Its wheel is only looked into, and never installed.
VLLM := 0.36.0
SEEDS ?= 0-2099

.PHONY: test test-gpu test-generated test-frameworks gpu-kit corpus test-asan test-tsan test-aarch64 coverage lint
test:
	scripts/setup.sh test
	$(MAKE) $(PARALLEL) test-programs
	$(PYTEST) $(EVERY_CORE) $(WITHOUT_GPU)
	$(FOR_GPU) $(PYTEST) $(ON_GPU_CORES) tests/gpu

test-gpu:
	scripts/setup.sh test
	$(MAKE) $(PARALLEL) all
	CUBINSHIM_TEST_HARDWARE=1 $(FOR_GPU) $(PYTEST) -s tests/gpu

test-generated:
	scripts/setup.sh test
	$(MAKE) $(PARALLEL) all simgpu
	PYTHONPATH=tests:tests/gpu $(TOOLS)/venv/bin/python -m generated $(SEEDS)

test-frameworks:
	scripts/setup.sh frameworks
	$(TOOLS)/frameworks/bin/pip download -q --no-deps --only-binary :all: -d $(TOOLS)/vllm vllm==$(VLLM)
	$(MAKE) $(PARALLEL) all simgpu
	$(FOR_GPU) $(TOOLS)/frameworks/bin/pytest -q $(ON_GPU_CORES) --confcutdir=tests/gpu tests/gpu/frameworks

gpu-kit: all
	rm -rf $(KIT)
	install -D -t $(KIT) tests/gpu/run
	install -D -s -t $(KIT)/build $(BUILD)/cubinshim $(BUILD)/libcubinshim.so
	install -D -m 644 -t $(KIT)/libelf $(foreach name,libelf.so.1 libz.so.1,$(shell $(CC) -print-file-name=$(name)))
	cp --parents tests/gpu/*.py tests/gpu/*/*.py tests/support/*.py docs/tutorial.md docs/recipes.md \
		examples/*.cu $(KIT)

corpus:
	scripts/setup.sh test
	$(MAKE) $(PARALLEL) test-programs
	CUBINSHIM_TEST_WHOLE_CORPUS=1 $(PYTEST) -s tests/test_corpus*.py

test-asan:
	$(MAKE) $(PARALLEL) BUILD=build/asan CFLAGS='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all' test-programs
	CUBINSHIM_TEST_BUILD=build/asan CUBINSHIM_TEST_SANITIZER=$(shell $(CC) -print-file-name=libasan.so) \
		LSAN_OPTIONS=suppressions=$(CURDIR)/tests/driver/leaks.txt:print_suppressions=0 $(PYTEST) $(EVERY_CORE) -m 'not plain' $(WITHOUT_GPU)

test-tsan:
	$(MAKE) $(PARALLEL) BUILD=build/tsan CFLAGS='-O1 -g -fsanitize=thread' test-programs
	CUBINSHIM_TEST_BUILD=build/tsan CUBINSHIM_TEST_SANITIZER=$(shell $(CC) -print-file-name=libtsan.so) \
		TSAN_OPTIONS=suppressions=$(CURDIR)/tests/driver/races.txt $(PYTEST) $(EVERY_CORE) -m 'threaded and not plain' $(WITHOUT_GPU)

test-aarch64:
	scripts/setup.sh cross
	$(MAKE) $(PARALLEL) BUILD=build/aarch64 CC=aarch64-linux-gnu-gcc test-programs
	CUBINSHIM_TEST_BUILD=build/aarch64 CUBINSHIM_TEST_EMULATOR=qemu-aarch64 $(PYTEST) $(EVERY_CORE) -m 'portable and not plain' $(WITHOUT_GPU)

coverage:
	$(MAKE) $(PARALLEL) BUILD=build/coverage CFLAGS='-O0 -g --coverage' test-programs
	find build/coverage -name '*.gcda' -delete
	CUBINSHIM_TEST_BUILD=build/coverage $(PYTEST) $(EVERY_CORE) -m 'not plain' $(WITHOUT_GPU)
	CUBINSHIM_TEST_BUILD=build/coverage $(FOR_GPU) $(PYTEST) $(ON_GPU_CORES) -m 'not plain' tests/gpu
	$(TOOLS)/venv/bin/gcovr --filter lib/ --filter shim/ --gcov-ignore-parse-errors=all --fail-under-line 90 build/coverage

SOURCES = $(shell git ls-files -co --exclude-standard $(1))
lint:
	scripts/setup.sh lint
	clang-format --dry-run -Werror $(call SOURCES,'*.c' '*.h' '*.cu')
	printf '%s\n' $(call SOURCES,'*.c') | xargs -P$$(nproc) -n1 sh -c \
		'clang-tidy --quiet "$$@" -- -std=gnu11 -D_GNU_SOURCE -DCUBINSHIM_VERSION=\"0\" -DHOST_TRIPLET=\"\" $(INCLUDES) -Icli -Ishim -Itests/clients' -
	$(TOOLS)/venv/bin/ruff format --check
	$(TOOLS)/venv/bin/ruff check
	$(TOOLS)/venv/bin/mypy
	shellcheck $(call SOURCES,'*.sh' '*.bash') .ci/run tests/gpu/run
