# All but main, so that the unit tests can link it.
noinst_LIBRARIES += libdaemon.a
libdaemon_a_SOURCES = \
	daemon/access.c daemon/access.h \
	daemon/advertise.c daemon/advertise.h \
	daemon/budget.c daemon/budget.h \
	daemon/conn.c daemon/conn.h daemon/conn_io.c daemon/conn_state.h daemon/conn_sweep.c \
	daemon/container.h \
	daemon/defaults.c daemon/defaults.h \
	daemon/descriptors.c daemon/descriptors.h \
	daemon/endpoint.c daemon/endpoint.h \
	daemon/fleet.c daemon/fleet.h \
	daemon/footprint.c daemon/footprint.h \
	daemon/haul.c daemon/haul.h \
	daemon/inbox.c daemon/inbox.h \
	daemon/job.c daemon/job.h daemon/job_answer.c daemon/job_plan.c daemon/job_start.c \
	daemon/linger.c daemon/linger.h \
	daemon/listeners.c daemon/listeners.h \
	daemon/log.c daemon/log.h \
	daemon/memory.c daemon/memory.h \
	daemon/metrics.c daemon/metrics.h \
	daemon/monitor.h \
	daemon/once.c daemon/once.h \
	daemon/options.c daemon/options.h \
	daemon/pace.h \
	daemon/peer.c daemon/peer.h \
	daemon/reader.c daemon/reader.h \
	daemon/recent.c daemon/recent.h \
	daemon/region.c daemon/region.h \
	daemon/resend.c daemon/resend.h \
	daemon/routes.c daemon/routes.h \
	daemon/script.c daemon/script.h \
	daemon/server.c daemon/server.h \
	daemon/service.c daemon/service.h \
	daemon/session.c daemon/session.h \
	daemon/tenant.c daemon/tenant.h daemon/tokens.c daemon/tokens.h \
	daemon/store.c daemon/store.h \
	daemon/stream.c daemon/stream.h \
	daemon/supervisor.c daemon/supervisor.h

if HAVE_MICROHTTPD
libdaemon_a_SOURCES += daemon/monitor.c
else
libdaemon_a_SOURCES += daemon/monitor_absent.c
endif

bin_PROGRAMS += gemmd
gemmd_SOURCES = daemon/main.c
gemmd_LDADD = libdaemon.a libproto.la $(ENGINE_LIBS) $(UV_LIBS) $(MSGPACK_LIBS) $(MICROHTTPD_LIBS) \
	$(NANOMSG_LIBS)

# The tests below link a fake engine, whose tasks end when and how they say.
check_LIBRARIES += libfake.a
libfake_a_SOURCES = tests/lib/fake_engine.c tests/lib/fake_engine.h engine/team.c
daemon_test_libs = libdaemon.a libfake.a libproto.la libmodel.la $(UV_LIBS) $(MSGPACK_LIBS) \
	$(NANOMSG_LIBS) -lm

check_PROGRAMS += gemmd-fake
gemmd_fake_SOURCES = daemon/main.c
gemmd_fake_LDADD = $(daemon_test_libs) $(MICROHTTPD_LIBS)

# The same, as it is built without libmicrohttpd.
check_PROGRAMS += gemmd-bare
gemmd_bare_SOURCES = daemon/main.c daemon/monitor_absent.c
gemmd_bare_LDADD = $(daemon_test_libs)

daemon_tests = tests/unit/test_advertise \
	tests/unit/test_budget tests/unit/test_defaults tests/unit/test_endpoint \
	tests/unit/test_once tests/unit/test_options tests/unit/test_script tests/unit/test_session \
	tests/unit/test_linger tests/unit/test_recent tests/unit/test_store
check_PROGRAMS += $(daemon_tests)
c_tests += $(daemon_tests)

tests_unit_test_advertise_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_budget_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_defaults_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_endpoint_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_linger_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_options_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_recent_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_store_LDADD = $(daemon_test_libs) $(CMOCKA_LIBS)

check_LIBRARIES += libsessions.a
libsessions_a_SOURCES = tests/lib/sessions.c tests/lib/sessions.h
tests_unit_test_once_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_script_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
tests_unit_test_session_LDADD = libsessions.a $(daemon_test_libs) $(CMOCKA_LIBS)
