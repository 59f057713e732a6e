LIBDIR ?= $(PREFIX)/lib
SAMPLES := $(notdir $(wildcard config/*.yaml))
SHARE := $(DESTDIR)$(PREFIX)/share
INSTALLED_LIBRARIES := libcubinshim.so $(SONAME) libcubinsplice.a

.PHONY: install uninstall deb wheel
install: all
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(BUILD)/cubinshim
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(addprefix $(BUILD)/,$(INSTALLED_LIBRARIES))
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libcubinsplice.so'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' lib/cubinsplice.h
	install -D -m 644 -t '$(SHARE)/cubinshim' $(addprefix config/,$(SAMPLES))
	install -D -m 644 -t '$(SHARE)/man/man1' docs/cubinshim.1
	install -D -m 644 scripts/completion.bash '$(SHARE)/bash-completion/completions/cubinshim'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' scripts/cubinsplice.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/cubinsplice.pc'

uninstall:
	rm -f '$(DESTDIR)$(PREFIX)/bin/cubinshim' '$(DESTDIR)$(PREFIX)/include/cubinsplice.h' \
		$(foreach name,$(INSTALLED_LIBRARIES) libcubinsplice.so pkgconfig/cubinsplice.pc,'$(DESTDIR)$(LIBDIR)/$(name)') \
		$(foreach name,$(SAMPLES:%=cubinshim/%) man/man1/cubinshim.1 bash-completion/completions/cubinshim,'$(SHARE)/$(name)')
	[ ! -d '$(SHARE)/cubinshim' ] || rmdir --ignore-fail-on-non-empty '$(SHARE)/cubinshim'

# Both are for this machine's architecture and, on x86-64, for aarch64 too.
CROSS := $(filter x86_64%,$(TRIPLET))
deb:
	scripts/setup.sh package $(if $(CROSS),cross)
	scripts/package.sh $(VERSION) $(CC) build
	$(if $(CROSS),scripts/package.sh $(VERSION) aarch64-linux-gnu-gcc build/aarch64)

wheel:
	scripts/setup.sh wheel $(if $(CROSS),cross)
	rm -f build/cubinshim-*.whl
	scripts/wheel.sh $(CC) build
	$(if $(CROSS),scripts/wheel.sh aarch64-linux-gnu-gcc build/aarch64)
