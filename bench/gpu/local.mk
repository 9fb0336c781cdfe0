if HAVE_CUBLASLT
noinst_PROGRAMS += bench-gpu
bench_gpu_SOURCES = bench/report.c bench/report.h bench/gpu/main.c \
	bench/gpu/cases.c bench/gpu/cases.h \
	bench/gpu/peer.c bench/gpu/peer.h \
	bench/gpu/problem.c bench/gpu/problem.h \
	bench/gpu/replay.c bench/gpu/replay.h
bench_gpu_LDADD = $(ENGINE_LIBS) $(CUBLASLT_LIBS) $(JANSSON_LIBS)
endif
