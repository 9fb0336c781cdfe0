# Tests of the CUDA back end. Planning needs no card; the numerics skip without one.
if HAVE_CUDA
check_PROGRAMS += test_cuda_numerics test_cuda_plan
c_tests += test_cuda_numerics test_cuda_plan

test_cuda_numerics_SOURCES = tests/unit/test_cuda_numerics.c
test_cuda_numerics_LDADD = $(ENGINE_TEST_LIBS)
test_cuda_plan_SOURCES = tests/unit/test_cuda_plan.c
test_cuda_plan_LDADD = $(ENGINE_TEST_LIBS)
endif
