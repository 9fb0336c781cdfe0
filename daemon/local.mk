# All but main, so that the unit tests can link it.
noinst_LIBRARIES += libdaemon.a
libdaemon_a_SOURCES = \
	daemon/busy_poll.c daemon/busy_poll.h \
	daemon/server.c daemon/server.h \
	daemon/tenancy.c daemon/tenancy.h \
	daemon/base/container.h \
	daemon/base/defaults.c daemon/base/defaults.h \
	daemon/base/log.c daemon/base/log.h \
	daemon/base/options.c daemon/base/options.h \
	daemon/base/supervisor.c daemon/base/supervisor.h \
	daemon/monitor/advertise.c daemon/monitor/advertise.h \
	daemon/monitor/fleet.c daemon/monitor/fleet.h \
	daemon/monitor/metrics.c daemon/monitor/metrics.h \
	daemon/monitor/monitor.h \
	daemon/net/certificate.c daemon/net/certificate.h \
	daemon/net/conn.c daemon/net/conn.h \
	daemon/net/conn_handshake.c \
	daemon/net/conn_io.c \
	daemon/net/conn_sweep.c \
	daemon/net/endpoint.c daemon/net/endpoint.h \
	daemon/net/io_batch.c daemon/net/io_batch.h \
	daemon/net/listeners.c daemon/net/listeners.h \
	daemon/net/peer.c daemon/net/peer.h \
	daemon/net/reader.c daemon/net/reader.h \
	daemon/request/access.c daemon/request/access.h \
	daemon/request/dataflow.c daemon/request/dataflow.h \
	daemon/request/decode_cache.c daemon/request/decode_cache.h \
	daemon/request/footprint.c daemon/request/footprint.h \
	daemon/request/job.c daemon/request/job.h \
	daemon/request/job_answer.c \
	daemon/request/job_plan.c \
	daemon/request/job_start.c \
	daemon/request/lapack_steps.c daemon/request/lapack_steps.h \
	daemon/request/resend.c daemon/request/resend.h \
	daemon/request/routes.c daemon/request/routes.h \
	daemon/request/session.c daemon/request/session.h \
	daemon/request/session_ending.c \
	daemon/state/budget.c daemon/state/budget.h \
	daemon/state/memory.c daemon/state/memory.h \
	daemon/state/once.c daemon/state/once.h \
	daemon/state/passed_fds.c daemon/state/passed_fds.h \
	daemon/state/region.c daemon/state/region.h \
	daemon/state/service.c daemon/state/service.h \
	daemon/state/store.c daemon/state/store.h \
	daemon/state/tenant.c daemon/state/tenant.h \
	daemon/state/tokens.c daemon/state/tokens.h \
	daemon/state/totals.c daemon/state/totals.h \
	daemon/storage/archive.c daemon/storage/archive.h \
	daemon/storage/disk.c daemon/storage/disk.h \
	daemon/storage/manifest.c daemon/storage/manifest.h \
	daemon/storage/part.c daemon/storage/part.h \
	daemon/storage/saver.c daemon/storage/saver.h \
	proto/safetensors.c proto/safetensors.h

if HAVE_MICROHTTPD
libdaemon_a_SOURCES += daemon/monitor/monitor.c
else
libdaemon_a_SOURCES += daemon/monitor/monitor_absent.c
endif

bin_PROGRAMS += gemmd
gemmd_SOURCES = daemon/main.c
# So that LAPACK finds the one in engine/cpu/lapack.c.
gemmd_LDFLAGS = $(AM_LDFLAGS) -Wl,--export-dynamic-symbol=xerbla_
gemmd_LDADD = libdaemon.a libproto.la $(ENGINE_LIBS) $(UV_LIBS) $(MSGPACK_LIBS) $(MICROHTTPD_LIBS) \
	$(NANOMSG_LIBS) $(GNUTLS_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS)

# The daemon on a disk that fails, stalls or kills it when the tests say.
check_PROGRAMS += test_bad_disk_gemmd
test_bad_disk_gemmd_SOURCES = $(gemmd_SOURCES) tests/lib/bad_disk.c
test_bad_disk_gemmd_LDADD = $(gemmd_LDADD)
test_bad_disk_gemmd_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=write,--wrap=fsync,--wrap=renameat,--wrap=mkdirat,--wrap=unlinkat
EXTRA_DIST += $(call sources_matching,tests/integration/state-1/*/*)

# The tests below link a fake engine, whose tasks end when and how they say.
check_LIBRARIES += libfake.a
libfake_a_SOURCES = tests/lib/fake_engine.c tests/lib/fake_engine.h
daemon_test_libs = libdaemon.a libfake.a libproto.la libmodel.la $(UV_LIBS) $(MSGPACK_LIBS) \
	$(NANOMSG_LIBS) $(GNUTLS_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS) -lm

check_PROGRAMS += gemmd-fake
gemmd_fake_SOURCES = daemon/main.c
gemmd_fake_LDADD = $(daemon_test_libs) $(MICROHTTPD_LIBS)

# The same, as it is built without libmicrohttpd.
check_PROGRAMS += gemmd-bare
gemmd_bare_SOURCES = daemon/main.c daemon/monitor/monitor_absent.c
gemmd_bare_LDADD = $(daemon_test_libs)

daemon_tests = tests/unit/test_advertise \
	tests/unit/test_budget tests/unit/test_defaults tests/unit/test_endpoint \
	tests/unit/test_once tests/unit/test_options tests/unit/test_dataflow tests/unit/test_session \
	tests/unit/test_busy_poll tests/unit/test_decode_cache tests/unit/test_store \
	tests/unit/test_ending
check_PROGRAMS += $(daemon_tests)
c_tests += $(daemon_tests)

tests_unit_test_advertise_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_budget_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_defaults_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_endpoint_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_busy_poll_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_options_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_decode_cache_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_store_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)

check_LIBRARIES += libsessions.a
libsessions_a_SOURCES = tests/lib/sessions.c tests/lib/sessions.h
tests_unit_test_once_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_dataflow_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_ending_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_session_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
