# Bytes to requests, and replies to bytes. Its users also link libmodel.la and $(MSGPACK_LIBS).

libproto_la_SOURCES += \
	proto/fields.c proto/fields.h \
	proto/frame.c proto/frame.h \
	proto/limits.h \
	proto/names.c proto/names.h \
	proto/operand.c proto/operand.h \
	proto/reply.c proto/reply.h \
	proto/request.c proto/request.h proto/validate.c \
	proto/scan.c proto/scan.h \
	proto/text.c proto/text.h \
	proto/url.c proto/url.h
