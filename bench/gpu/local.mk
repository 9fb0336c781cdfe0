if HAVE_CUBLASLT
noinst_PROGRAMS += bench-gpu
bench_gpu_SOURCES = bench/report.c bench/report.h bench/gpu/main.c \
	bench/gpu/cases.c bench/gpu/cases.h \
	bench/gpu/peer.c bench/gpu/peer.h \
	bench/gpu/plans.c bench/gpu/plans.h \
	bench/gpu/problem.c bench/gpu/problem.h \
	bench/gpu/replay.c bench/gpu/replay.h \
	bench/gpu/values.h
bench_gpu_LDADD = bench/gpu/values.o $(ENGINE_LIBS) $(CUBLASLT_LIBS) $(JANSSON_LIBS)

noinst_PROGRAMS += bench-fit
bench_fit_SOURCES = bench/gpu/fit.c
bench_fit_LDADD = $(ENGINE_LIBS)

noinst_PROGRAMS += bench-accuracy
bench_accuracy_SOURCES = bench/gpu/accuracy.c bench/gpu/cases.c bench/gpu/peer.c bench/gpu/problem.c
bench_accuracy_LDADD = bench/gpu/values.o $(ENGINE_LIBS) $(CUBLASLT_LIBS)

-include bench/gpu/values.d
CLEANFILES += bench/gpu/values.o bench/gpu/values.d bench/gpu/values.ptxas
endif

EXTRA_DIST += bench/chart.py bench/gpu/values.cu
