.PHONY: demo
demo:
	scripts/setup.sh demo
	$(MAKE) $(PARALLEL) all simgpu
	examples/demo.sh
