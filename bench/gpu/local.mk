if HAVE_CUBLASLT
noinst_PROGRAMS += bench-gpu
bench_gpu_SOURCES = bench/report.c bench/report.h bench/gpu/main.c \
	bench/gpu/cases.c bench/gpu/cases.h \
	bench/gpu/peer.c bench/gpu/peer.h \
	bench/gpu/problem.c bench/gpu/problem.h \
	bench/gpu/replay.c bench/gpu/replay.h
bench_gpu_LDADD = $(ENGINE_LIBS) $(CUBLASLT_LIBS) $(JANSSON_LIBS)

noinst_PROGRAMS += bench-accuracy
bench_accuracy_SOURCES = bench/gpu/accuracy.c bench/gpu/cases.c bench/gpu/peer.c bench/gpu/problem.c
bench_accuracy_LDADD = $(ENGINE_LIBS) $(CUBLASLT_LIBS)
endif

EXTRA_DIST += bench/chart.py
