# `make` needs no network. `make demo`, `make test` and the other targets below install what they lack.
VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g

TRIPLET := $(shell $(CC) -dumpmachine 2>/dev/null)
TOOLS := .tools
PARALLEL := $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc)) --no-print-directory -s
CUDA_INCLUDE ?= $(patsubst %/cuda.h,%,$(firstword $(wildcard $(TOOLS)/cuda/include/cuda.h $(CUDA_HOME)/include/cuda.h \
	$(dir $(shell command -v nvcc))../include/cuda.h /usr/local/cuda/include/cuda.h)))

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wno-format-nonliteral -Wundef -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes $(if $(CI),-Werror)
DEFINES := -D_GNU_SOURCE -DCUBINSHIM_VERSION='"$(VERSION)"' -DHOST_TRIPLET='"$(TRIPLET)"'
INCLUDES := -Ilib -isystem /usr/include/json-c $(if $(CUDA_INCLUDE),-isystem $(CUDA_INCLUDE))
COMPILE = $(CC) -std=gnu11 $(DEFINES) $(INCLUDES) $(WARNINGS) -fPIC -fvisibility=hidden -fno-math-errno \
	-ffunction-sections -fdata-sections -fstack-protector-strong $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(CFLAGS) -Wl,--gc-sections,-z,relro,-z,now,-z,noexecstack $(LDFLAGS)

# Static and hidden, so that a host's own copies of these are left alone.
BUNDLED := -Wl,--exclude-libs,ALL -Wl,-Bstatic -lzstd -llz4 -lyaml -ljson-c -lxxhash -Wl,-Bdynamic

objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))
LIB_OBJECTS := $(call objects,$(wildcard lib/*/*.c))
SHIM_OBJECTS := $(call objects,$(wildcard shim/*/*.c shim/*/*.S))
CLI_OBJECTS := $(call objects,$(wildcard cli/*.c cli/*/*.c))
API_OBJECTS := $(call objects,$(wildcard lib/api/*.c))
INTERNAL := $(BUILD)/obj/internal.a
$(SHIM_OBJECTS): INCLUDES += -Ishim
$(CLI_OBJECTS): INCLUDES += -Icli
SONAME := libcubinsplice.so.0

.PHONY: all clean
all: $(addprefix $(BUILD)/,libcubinshim.so cubinshim libcubinsplice.a libcubinsplice.so)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.o: %.S Makefile
	@mkdir -p $(@D)
	$(CC) -c $< -o $@

$(INTERNAL): $(LIB_OBJECTS)
	@rm -f $@
	$(AR) qcs $@ $^

# Sanitizers leave their runtime's symbols undefined.
$(BUILD)/libcubinshim.so: $(SHIM_OBJECTS) $(INTERNAL) shim/exports.map
	$(LINK) -shared -Wl,-soname,libcubinshim.so,-Bsymbolic,-z,nodelete,--version-script=shim/exports.map \
		$(if $(findstring -fsanitize,$(CFLAGS)),,-z defs) $(SHIM_OBJECTS) $(INTERNAL) $(BUNDLED) -o $@

$(BUILD)/cubinshim: $(CLI_OBJECTS) $(INTERNAL)
	$(LINK) $^ $(BUNDLED) -liberty -lelf -lz -lm -o $@

# One object with only the public names global, so that ours cannot clash with the program's.
$(BUILD)/libcubinsplice.a: $(API_OBJECTS) $(INTERNAL)
	$(CC) -r -nostdlib $^ -l:libxxhash.a -o $(BUILD)/obj/cubinsplice.o
	$(shell $(CC) -print-prog-name=objcopy) --wildcard --keep-global-symbol='cubinsplice_*' $(BUILD)/obj/cubinsplice.o
	@rm -f $@
	$(AR) qcs $@ $(BUILD)/obj/cubinsplice.o

$(BUILD)/libcubinsplice.so: $(API_OBJECTS) $(INTERNAL)
	$(LINK) -shared -Wl,-soname,$(SONAME) $^ $(BUNDLED) -lelf -o $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

clean:
	rm -rf $(BUILD)

include tests/programs.mk tests/simgpu/simgpu.mk tests/suites.mk tests/fuzz/fuzz.mk scripts/install.mk scripts/bench/bench.mk examples/demo.mk
-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d)
