# Bytes to requests, and replies to bytes. Its users also link libmodel.la and $(MSGPACK_LIBS).

libproto_la_SOURCES += \
	proto/binding.c proto/binding.h \
	proto/fields.c proto/fields.h \
	proto/limits.h \
	proto/names.c proto/names.h \
	proto/operand.c proto/operand.h \
	proto/overlap.c proto/overlap.h \
	proto/ownership.c \
	proto/placement.c \
	proto/reply.c proto/reply.h \
	proto/report.c proto/report.h \
	proto/request.c proto/request.h \
	proto/validate.c \
	proto/wire/address.c proto/wire/address.h \
	proto/wire/frame.c proto/wire/frame.h \
	proto/wire/header.h \
	proto/wire/scan.c proto/wire/scan.h \
	proto/wire/socket.c proto/wire/socket.h \
	proto/wire/text.c proto/wire/text.h \
	proto/wire/tls.c proto/wire/tls.h \
	proto/wire/tokenfile.c proto/wire/tokenfile.h \
	proto/wire/url.c proto/wire/url.h \
	proto/wire/writer.c proto/wire/writer.h

proto_tests = tests/unit/test_frame tests/unit/test_overlap tests/unit/test_request \
	tests/unit/test_scan tests/unit/test_text tests/unit/test_tls_stream tests/unit/test_url \
	tests/unit/test_writer
check_PROGRAMS += $(proto_tests)
c_tests += $(proto_tests)

proto_test_libs = libproto.la libmodel.la $(MSGPACK_LIBS) $(CMOCKA_LIBS) -lm
tests_unit_test_frame_LDADD = $(proto_test_libs)
tests_unit_test_overlap_LDADD = $(proto_test_libs)
tests_unit_test_request_LDADD = $(proto_test_libs)
tests_unit_test_request_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=malloc,--wrap=realloc
tests_unit_test_scan_LDADD = $(proto_test_libs)
tests_unit_test_text_LDADD = $(proto_test_libs)
tests_unit_test_tls_stream_SOURCES = tests/unit/test_tls_stream.c tests/lib/self_signed.c
tests_unit_test_tls_stream_LDADD = $(proto_test_libs) $(GNUTLS_LIBS)
tests_unit_test_url_LDADD = $(proto_test_libs)
tests_unit_test_writer_LDADD = $(proto_test_libs)

EXTRA_DIST += tests/cases.json
