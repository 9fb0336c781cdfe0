# gemmctl's readers and writers of tensor files, and its reader of models.

if HAVE_JANSSON
noinst_LIBRARIES += libfiles.a
libfiles_a_SOURCES = \
	client/cli/checkpoint/checkpoint.c client/cli/checkpoint/checkpoint.h \
	client/cli/checkpoint/folder.c client/cli/checkpoint/folder.h \
	client/cli/checkpoint/linear.c client/cli/checkpoint/linear.h \
	client/cli/checkpoint/quantisation.c client/cli/checkpoint/quantisation.h \
	client/cli/checkpoint/shards.c client/cli/checkpoint/shards.h \
	client/cli/files/doubt.c \
	client/cli/files/file.c \
	client/cli/files/files.h \
	client/cli/files/layout.c \
	client/cli/files/npy.c \
	client/cli/files/number.c client/cli/files/number.h \
	client/cli/files/options.c \
	client/cli/files/output.c client/cli/files/output.h \
	client/cli/files/safetensors.c \
	client/cli/files/scan.c client/cli/files/scan.h \
	client/cli/files/stored.c client/cli/files/stored.h \
	client/cli/files/table.c client/cli/files/table.h \
	client/cli/files/write.c \
	proto/safetensors.c proto/safetensors.h

check_PROGRAMS += test_files_copy
test_files_copy_SOURCES = tests/lib/files_copy.c
test_files_copy_LDADD = libfiles.a libproto.la libmodel.la $(JANSSON_LIBS) -lm
endif
