# The simulated GPU. It stands for NVIDIA's kernel module, so it is never instrumented, and it needs NVIDIA's x86-64 library.
SIMGPU_SOURCES := $(filter-out %/launcher.c,$(wildcard tests/simgpu/*.c tests/simgpu/*/*.c))
SIMGPU_OBJECTS := $(SIMGPU_SOURCES:tests/%.c=$(BUILD)/obj/%.o)
SIMGPU_COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -O2 -g -fPIC -fvisibility=hidden \
	-fno-strict-aliasing -fno-math-errno -frounding-math -ffp-contract=off

.PHONY: simgpu
ifeq ($(firstword $(subst -, ,$(TRIPLET)))-$(shell uname -m),x86_64-x86_64)
test-programs: simgpu
simgpu: $(T)/simgpu $(T)/libsimgpu.so
else
simgpu:
	$(error the simulated GPU needs a native x86-64 build)
endif

$(SIMGPU_OBJECTS): $(BUILD)/obj/%.o: tests/%.c tests/simgpu/simgpu.mk
	@mkdir -p $(@D)
	$(SIMGPU_COMPILE) -MMD -MP -c $< -o $@

$(T)/libsimgpu.so: $(SIMGPU_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,defs,-z,now,-z,nodelete $^ -lm -o $@

$(T)/simgpu: tests/simgpu/launcher.c tests/simgpu/settings.h
	@mkdir -p $(@D)
	$(SIMGPU_COMPILE) -DBUILT_WITH_TOOLS='"$(abspath $(TOOLS))"' $< -o $@
