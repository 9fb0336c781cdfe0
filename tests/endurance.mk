# Failing allocations, the soak, and the tests that are worth running under ThreadSanitizer.
check_PROGRAMS += test_faulty_gemmd test_allocations test_soak
c_tests += test_allocations test_soak

fault_sources = tests/lib/fault.c tests/lib/fault.h
fault_ldflags = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=mmap,--wrap=free

# The daemon on the failing heap. As a test_ program it is compressed in the GPU kit.
test_faulty_gemmd_SOURCES = $(gemmd_SOURCES) $(fault_sources)
test_faulty_gemmd_LDADD = libdaemon.a libproto.la $(MSGPACK_STATIC_LIBS) $(gemmd_LDADD)
test_faulty_gemmd_LDFLAGS = $(fault_ldflags)

test_allocations_SOURCES = tests/integration/test_allocations.c tests/lib/exact.h $(fault_sources)
test_allocations_LDADD = libfixtures.a $(client_parts) $(MSGPACK_STATIC_LIBS) $(CMOCKA_LIBS) -lm
test_allocations_LDFLAGS = $(fault_ldflags)

test_soak_SOURCES = tests/soak/test_soak.c tests/soak/worker.c tests/soak/worker.h \
	tests/lib/self_signed.c tests/lib/self_signed.h
test_soak_LDADD = $(integration_libs) $(GNUTLS_LIBS)

thread_tests = test_pack_cache test_engine test_pool test_queue test_slices test_soak test_thread_pool
thread_scripts = test_append.py test_state.py test_long_frames.py test_repacking.py test_resident.py test_tls.py

daemon_phonies += check-threads
check-threads: gemmd gemmctl test_bad_disk_gemmd $(thread_tests)
	@TSAN_OPTIONS="halt_on_error=1 allocator_may_return_null=1" \
		$(PYTHON) $(top_srcdir)/tests/run.py --build-dir . --log-dir test-logs \
		--only '$(notdir $(thread_tests)) $(thread_scripts)' $(thread_tests)
