# OpenBLAS is loaded at run time, so building its benchmark needs only jansson.
if HAVE_JANSSON
noinst_PROGRAMS += bench-cpu
bench_cpu_SOURCES = bench/cpu.c bench/openblas.c bench/openblas.h bench/report.c bench/report.h
bench_cpu_LDADD = $(ENGINE_LIBS) $(JANSSON_LIBS) -ldl
endif

EXTRA_DIST += bench/blas_preload.py bench/blas_worker.py bench/cublasxt.py bench/mma_triton.py \
	bench/complex_products.py bench/corpus.py bench/fairness.py bench/own_daemon.py \
	bench/solvers.py bench/solver_worker.py bench/llama.py bench/workers.py bench/timing.py \
	bench/weights.py

include bench/gpu/local.mk
include bench/service/local.mk
