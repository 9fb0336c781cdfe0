# libFuzzer targets. A target is NAME.c here, its seeds' function in seeds.py, and a word below.
fuzz_targets = checkpoint frames manifest npy reply report request safetensors table

fuzz_sources = $(fuzz_targets:%=tests/fuzz/%.c)
fuzz_libs = libdaemon.a libfake.a libfiles.a $(client_parts)
EXTRA_DIST += $(fuzz_sources) tests/fuzz/files.h tests/fuzz/fuzz.h tests/fuzz/run tests/fuzz/seeds.py

fuzz-kit/bin/%: tests/fuzz/%.c tests/fuzz/files.h tests/fuzz/fuzz.h $(fuzz_libs)
	@case '$(SANITIZER_CFLAGS)' in *fuzzer*) $(MKDIR_P) $(@D) ;; *) \
		echo 'Fuzzing needs: configure CC=clang --enable-sanitizers=fuzzer' >&2; exit 1 ;; esac
	$(AM_V_CCLD)$(COMPILE) -fsanitize=fuzzer $(LDFLAGS) -o $@ $< \
		$(patsubst %.la,.libs/%.a,$(fuzz_libs)) $(UV_LIBS) $(MSGPACK_LIBS) $(JANSSON_LIBS) \
		$(ZLIB_LIBS) -lm

# The targets with their seeds and libraries, which can be copied to another host.
daemon_phonies += fuzz-kit
fuzz-kit: $(fuzz_targets:%=fuzz-kit/bin/%)
	$(AM_V_GEN)$(PYTHON) $(top_srcdir)/tests/fuzz/seeds.py $@ $(fuzz_targets)
	@$(MKDIR_P) $@/lib
	@ldd $^ | awk '$$1 ~ /^lib(uv|msgpack|jansson)/ { print $$3 }' | sort -u | xargs cp -t $@/lib
	@cp $(top_srcdir)/tests/fuzz/run $@/run
