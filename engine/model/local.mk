libmodel_la_SOURCES += \
	engine/base/arith.h \
	engine/base/clock.h \
	engine/base/error.c engine/base/error.h \
	engine/base/memo.h \
	engine/base/portable.h \
	engine/base/spelling.h \
	engine/base/thread_pool.c engine/base/thread_pool.h \
	engine/model/bundle.c engine/model/bundle.h \
	engine/model/complex.c engine/model/complex.h \
	engine/model/conv.c engine/model/conv.h \
	engine/model/convert.h \
	engine/model/dtype.c engine/model/dtype.h \
	engine/model/field.h \
	engine/model/gemm.c engine/model/gemm.h \
	engine/model/grouping.c engine/model/grouping.h \
	engine/model/lapack.c engine/model/lapack.h \
	engine/model/operation.h engine/model/operations.c \
	engine/model/scaling.c engine/model/scaling.h \
	engine/model/tensor.c engine/model/tensor.h

model_tests = test_convert test_error test_gemm test_tensor
check_PROGRAMS += $(model_tests)
c_tests += $(model_tests)

MODEL_TEST_LIBS = libmodel.la $(CMOCKA_LIBS) -lm

test_convert_SOURCES = tests/unit/test_convert.c
test_convert_LDADD = $(MODEL_TEST_LIBS)
test_error_SOURCES = tests/unit/test_error.c
test_error_LDADD = $(MODEL_TEST_LIBS)
test_gemm_SOURCES = tests/unit/test_gemm.c
test_gemm_LDADD = $(MODEL_TEST_LIBS)
test_tensor_SOURCES = tests/unit/test_tensor.c
test_tensor_LDADD = $(MODEL_TEST_LIBS)
