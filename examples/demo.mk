.PHONY: demo
demo:
	scripts/setup.sh demo
	$(MAKE) $(PARALLEL) all $(BUILD)/examples/app
	examples/demo.sh

# The test driver only lends its symbols here: the program runs on whichever libcuda.so.1 it finds.
$(BUILD)/examples/app: examples/app.c $(BUILD)/tests/driver/libcuda.so.1
	@mkdir -p $(@D)
	$(PLAIN_COMPILE) $^ -o $@
