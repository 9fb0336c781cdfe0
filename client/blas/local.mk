# The drop-in BLAS. It holds a private copy of the client, so a program may have its own libgemmd.

lib_LTLIBRARIES += libgemmd_blas.la
libgemmd_blas_la_SOURCES = \
	client/blas/binding.c client/blas/binding.h \
	client/blas/call.c client/blas/call.h \
	client/blas/dispatch.c client/blas/dispatch.h \
	client/blas/exports.c \
	client/blas/lapack/exports.c \
	client/blas/lapack/request.c client/blas/lapack/request.h \
	client/blas/lapack/route.c client/blas/lapack/route.h \
	client/blas/lapack/routines.c client/blas/lapack/routines.h \
	client/blas/lapack/triangular.c client/blas/lapack/triangular.h \
	client/blas/local.c client/blas/local.h \
	client/blas/lookup.c client/blas/lookup.h \
	client/blas/objects.c client/blas/objects.h \
	client/blas/offload/diagonal.c client/blas/offload/diagonal.h \
	client/blas/offload/exceptions.c client/blas/offload/exceptions.h \
	client/blas/offload/operand.h \
	client/blas/offload/parallel.c client/blas/offload/parallel.h \
	client/blas/offload/pipeline.c client/blas/offload/pipeline.h \
	client/blas/offload/plan.c client/blas/offload/plan.h \
	client/blas/offload/policy.c client/blas/offload/policy.h \
	client/blas/offload/product.c client/blas/offload/product.h \
	client/blas/offload/report.c client/blas/offload/report.h \
	client/blas/offload/session.c client/blas/offload/session.h \
	client/blas/offload/shield.h \
	client/blas/offload/sweep.c client/blas/offload/sweep.h \
	client/blas/offload/transfer.c client/blas/offload/transfer.h
# At -O2 GCC leaves the loops over a result scalar.
libgemmd_blas_la_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
libgemmd_blas_la_LIBADD = $(client_parts) $(MSGPACK_LIBS) -ldl -lm
libgemmd_blas_la_LDFLAGS = $(AM_LDFLAGS) -shared -no-undefined -avoid-version -Wl,--gc-sections \
	-export-symbols $(srcdir)/client/blas/libgemmd_blas.exports
EXTRA_libgemmd_blas_la_DEPENDENCIES = client/blas/libgemmd_blas.exports
EXTRA_DIST += client/blas/libgemmd_blas.exports

if BUILD_DAEMON
check_PROGRAMS += test_blas_calls
c_tests += test_blas_calls
endif
check_PROGRAMS += test_blas_policy
c_tests += test_blas_policy
test_blas_policy_SOURCES = tests/unit/test_blas_policy.c client/blas/offload/policy.c
test_blas_policy_CFLAGS = $(AM_CFLAGS)
test_blas_policy_LDADD = libmodel.la $(CMOCKA_LIBS) -lm
test_blas_calls_SOURCES = tests/integration/test_blas_calls.c
test_blas_calls_LDADD = libgemmd_blas.la $(integration_libs) -ldl
