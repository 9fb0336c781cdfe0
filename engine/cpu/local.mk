# Conversions and the epilogue are plain loops, which GCC vectorises at -O2 only when asked, and
# only when it need not preserve the floating-point exception flags. Neither option changes a value.
AM_CFLAGS += -ftree-vectorize -fno-trapping-math

libengine_a_SOURCES += \
	engine/cpu/backend.c \
	engine/cpu/combine.c engine/cpu/combine.h \
	engine/cpu/copy.c engine/cpu/copy.h \
	engine/cpu/crew.c engine/cpu/crew.h \
	engine/cpu/gemm/grid.h \
	engine/cpu/gemm/loop.h \
	engine/cpu/grouped.c engine/cpu/grouped.h \
	engine/cpu/lapack.c engine/cpu/lapack.h \
	engine/cpu/philox.c engine/cpu/philox.h \
	engine/cpu/processor.c engine/cpu/processor.h \
	engine/cpu/step.c engine/cpu/step.h \
	engine/cpu/gemm/storage.c engine/cpu/gemm/storage.h \
	engine/cpu/gemm/few_rows.c \
	engine/cpu/gemm/heap.c engine/cpu/gemm/heap.h \
	engine/cpu/gemm/packed.c \
	engine/cpu/gemm/plan.c engine/cpu/gemm/plan.h \
	engine/cpu/gemm/prepack.c engine/cpu/gemm/prepack.h \
	engine/cpu/gemm/top_k.c engine/cpu/gemm/top_k.h \
	engine/cpu/gemm/unfold.c engine/cpu/gemm/unfold.h \
	engine/cpu/loops/all.h \
	engine/cpu/loops/dequantize.h \
	engine/cpu/loops/finish.h \
	engine/cpu/loops/isa.h \
	engine/cpu/loops/avx2.c \
	engine/cpu/loops/avx512.c \
	engine/cpu/loops/portable.c \
	engine/cpu/loops/multiply.h \
	engine/cpu/loops/pack.h \
	engine/cpu/loops/stream.h \
	engine/cpu/loops/typed.h \
	engine/cpu/loops/widen.h

cpu_tests = test_cpu_philox test_cpu_plan test_cpu_prepack test_cpu_search
check_PROGRAMS += $(cpu_tests)
c_tests += $(cpu_tests)

test_cpu_philox_SOURCES = tests/unit/cpu/test_philox.c tests/unit/cpu/curand_stream.h
test_cpu_philox_LDADD = $(ENGINE_TEST_LIBS)
if HAVE_CUDA
test_cpu_philox_SOURCES += tests/unit/cpu/curand_stream.cu
CLEANFILES += tests/unit/cpu/curand_stream.d tests/unit/cpu/curand_stream.ptxas
endif
test_cpu_plan_SOURCES = tests/unit/cpu/test_plan.c
test_cpu_plan_LDADD = $(ENGINE_TEST_LIBS)
test_cpu_prepack_SOURCES = tests/unit/cpu/test_prepack.c
test_cpu_prepack_LDADD = $(ENGINE_TEST_LIBS)
test_cpu_search_SOURCES = tests/unit/cpu/test_search.c
test_cpu_search_LDADD = $(ENGINE_TEST_LIBS)
