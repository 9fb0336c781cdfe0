# All but main, so that the unit tests can link it.
noinst_LIBRARIES += libdaemon.a
libdaemon_a_SOURCES = \
	daemon/budget.c daemon/budget.h \
	daemon/conn.c daemon/conn.h \
	daemon/container.h \
	daemon/endpoint.c daemon/endpoint.h \
	daemon/job.c daemon/job.h \
	daemon/log.c daemon/log.h \
	daemon/options.c daemon/options.h \
	daemon/reader.c daemon/reader.h \
	daemon/server.c daemon/server.h \
	daemon/service.c daemon/service.h \
	daemon/session.c daemon/session.h \
	daemon/store.c daemon/store.h
daemon_libs = libdaemon.a libproto.la $(ENGINE_LIBS) $(UV_LIBS) $(MSGPACK_LIBS)

bin_PROGRAMS += gemmd
gemmd_SOURCES = daemon/main.c
gemmd_LDADD = $(daemon_libs)
