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
$(T)/driver/libcuda.so.1 $(T)/old-driver/libcuda.so.1: $(wildcard tests/driver/*.[ch])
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
	$(COMPILE) -Icli -Wl,--gc-sections $^ $(BUNDLED) -liberty -lelf -lz -lm -o $@
