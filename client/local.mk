# libgemmd, gemmctl, and the C tests that drive a daemon. Programs in this tree link $(CLIENT_LIBS).

CLIENT_LIBS = libgemmd.a $(MSGPACK_LIBS) -lm

include_HEADERS += client/gemmd.h

noinst_LTLIBRARIES += libclient.la
libclient_la_SOURCES = \
	client/lib/base/abi.c client/lib/base/abi.h \
	client/lib/base/arena.c client/lib/base/arena.h \
	client/lib/base/descriptor.h \
	client/lib/base/destination.c client/lib/base/destination.h \
	client/lib/base/fail.h \
	client/lib/base/layout.c client/lib/base/layout.h \
	client/lib/base/slab.c client/lib/base/slab.h \
	client/lib/base/split.c client/lib/base/split.h \
	client/lib/base/strided_iter.c client/lib/base/strided_iter.h \
	client/lib/net/channel.c client/lib/net/channel.h \
	client/lib/net/channel_send.c \
	client/lib/net/client.c client/lib/net/client.h \
	client/lib/net/dial.c client/lib/net/dial.h \
	client/lib/net/message.c client/lib/net/message.h \
	client/lib/net/token.c client/lib/net/token.h \
	client/lib/reply/body.c client/lib/reply/body.h \
	client/lib/reply/call_result.c client/lib/reply/call_result.h \
	client/lib/reply/reply_path.h \
	client/lib/reply/value.c client/lib/reply/value.h \
	client/lib/request/encode.c client/lib/request/encode.h \
	client/lib/request/lapack.c \
	client/lib/request/operands.c client/lib/request/operands.h \
	client/lib/request/requests.c \
	client/lib/request/share.c client/lib/request/share.h \
	client/lib/request/transfer.c
client_parts = libclient.la libproto.la libmodel.la

# A release that adds a function or a field raises the first and last number of -version-info.
lib_LTLIBRARIES += libgemmd.la
libgemmd_la_SOURCES =
libgemmd_la_LIBADD = $(client_parts) $(MSGPACK_LIBS) -lm
libgemmd_la_LDFLAGS = $(AM_LDFLAGS) -shared -no-undefined -version-info 1:0:1 -Wl,--gc-sections

# Hidden visibility does nothing for an archive. So the static library is one object, in which
# every symbol but the public ones is local and cannot clash with a user's.
lib_LIBRARIES = libgemmd.a
libgemmd_a_SOURCES =
libgemmd_a_LIBADD = client/libgemmd.o
CLEANFILES += client/libgemmd.o

client/libgemmd.o: $(client_parts)
	$(AM_V_GEN)$(CC) -r -nostdlib -fno-lto -o $@.whole \
		-Wl,--whole-archive .libs/libclient.a -Wl,--no-whole-archive .libs/libproto.a .libs/libmodel.a
	$(AM_V_at)$(OBJCOPY) --wildcard --keep-global-symbol='gemmd_*' --remove-section='.gnu.lto_*' $@.whole $@
	$(AM_V_at)rm $@.whole

pkgconfig_DATA += gemmd.pc
CLEANFILES += gemmd.pc
EXTRA_DIST += client/gemmd.pc.in client/libgemmd.exports

gemmd.pc: client/gemmd.pc.in Makefile
	$(AM_V_GEN)sed -e 's|[@]prefix@|$(prefix)|' -e 's|[@]libdir@|$(libdir)|' \
		-e 's|[@]includedir@|$(includedir)|' -e 's|[@]version@|$(VERSION)|' \
		-e 's|[@]msgpack@|$(MSGPACK_MODULE)|' -e 's|[@]libs@|-pthread $(LIBS)|' \
		$(srcdir)/client/gemmd.pc.in >$@

if HAVE_JANSSON
bin_PROGRAMS += gemmctl
gemmctl_SOURCES = \
	client/cli/arguments.c \
	client/cli/command.h \
	client/cli/command_table.c \
	client/cli/complete.c \
	client/cli/help.c \
	client/cli/json.c client/cli/json.h \
	client/cli/link.c client/cli/link.h \
	client/cli/main.c \
	client/cli/progress.c client/cli/progress.h \
	client/cli/usage.h \
	client/cli/bench/bench.c \
	client/cli/bench/caller.c client/cli/bench/caller.h \
	client/cli/bench/histogram.c client/cli/bench/histogram.h \
	client/cli/bench/options.c client/cli/bench/options.h \
	client/cli/commands/call.c \
	client/cli/commands/copy.c \
	client/cli/commands/fleet.c \
	client/cli/commands/matmul.c \
	client/cli/commands/residents.c \
	client/cli/commands/run.c \
	client/cli/commands/status.c \
	client/cli/commands/survey.h \
	client/cli/job/generator.c \
	client/cli/job/job.c client/cli/job/job.h \
	client/cli/job/job_attempt.c \
	client/cli/job/operand.c client/cli/job/operand.h \
	client/cli/job/output.c \
	client/cli/job/range_check.c client/cli/job/range_check.h
if HAVE_NANOMSG
gemmctl_SOURCES += client/cli/commands/survey.c
else
gemmctl_SOURCES += client/cli/commands/survey_absent.c
endif
# Where `gemmctl run` looks last. As a header, it follows a change of prefix.
client/cli/libdir.h: Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && echo '#define LIBDIR "$(libdir)"' >$@
finds_the_library = client/cli/commands/run.$(OBJEXT) tidy/client/cli/commands/run.c
$(finds_the_library): client/cli/libdir.h
CLEANFILES += client/cli/libdir.h
gemmctl_LDADD = libfiles.a $(client_parts) $(MSGPACK_LIBS) $(JANSSON_LIBS) $(NANOMSG_LIBS) -lm

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = client/cli/gemmctl.bash
endif

check_LIBRARIES += libfixtures.a
libfixtures_a_SOURCES = \
	tests/lib/daemon.c tests/lib/daemon.h \
	tests/lib/mock.c tests/lib/mock.h
integration_libs = libfixtures.a $(client_parts) $(MSGPACK_LIBS) $(CMOCKA_LIBS) -lm

client_tests = test_client_layout test_client_replies test_dial test_histogram
if BUILD_DAEMON
client_tests += test_client_blocks test_client_buffers test_client_connection test_client_gemm \
	test_client_lapack test_client_requests test_client_steps test_client_tokens test_nanomsg
endif
check_PROGRAMS += $(client_tests)
c_tests += $(client_tests)

test_client_blocks_SOURCES = tests/integration/test_client_blocks.c
test_client_blocks_LDADD = $(integration_libs)
test_client_buffers_SOURCES = tests/integration/test_client_buffers.c
test_client_buffers_LDADD = $(integration_libs)
test_client_connection_SOURCES = tests/integration/test_client_connection.c
test_client_connection_LDADD = $(integration_libs)
test_client_connection_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc
test_client_gemm_SOURCES = tests/integration/test_client_gemm.c
test_client_gemm_LDADD = libtrial.a libfixtures.a libgemmd.a $(ENGINE_LIBS) $(MSGPACK_LIBS) $(CMOCKA_LIBS)
test_client_lapack_SOURCES = tests/integration/test_client_lapack.c
test_client_lapack_LDADD = $(integration_libs)
test_client_layout_SOURCES = tests/integration/test_client_layout.c
test_client_layout_LDADD = $(integration_libs)
test_client_replies_SOURCES = tests/integration/test_client_replies.c
test_client_replies_LDADD = $(integration_libs)
test_client_requests_SOURCES = tests/integration/test_client_requests.c
test_client_requests_LDADD = $(integration_libs)
test_client_steps_SOURCES = tests/integration/test_client_steps.c
test_client_steps_LDADD = $(integration_libs)
test_dial_SOURCES = tests/unit/test_dial.c
test_dial_LDADD = $(integration_libs)
test_client_tokens_SOURCES = tests/integration/test_client_tokens.c
test_client_tokens_LDADD = $(integration_libs)
test_histogram_SOURCES = tests/unit/test_histogram.c client/cli/bench/histogram.c
test_histogram_LDADD = $(CMOCKA_LIBS) -lm
test_nanomsg_SOURCES = tests/integration/test_nanomsg.c
test_nanomsg_LDADD = $(integration_libs) $(NANOMSG_LIBS)
