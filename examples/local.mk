# Three clients of one protocol. tests/integration/test_examples.py runs them all.

noinst_PROGRAMS += example-libgemmd example-nanomsg
EXTRA_DIST += examples/plain_socket.py

example_libgemmd_SOURCES = examples/first_product.c
example_libgemmd_LDADD = $(CLIENT_LIBS)
# The example includes <gemmd.h>, as a user's program does.
AM_CPPFLAGS += -I$(top_srcdir)/client

example_nanomsg_SOURCES = examples/plain_nanomsg.c
example_nanomsg_LDADD = $(NANOMSG_LIBS) $(MSGPACK_LIBS)

noinst_PROGRAMS += example-mlp
example_mlp_SOURCES = examples/mlp_batch.c
example_mlp_LDADD = $(CLIENT_LIBS)
