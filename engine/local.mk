libmodel_la_SOURCES += \
	engine/model/arith.h \
	engine/model/clock.h \
	engine/model/convert.h \
	engine/model/dtype.c engine/model/dtype.h \
	engine/model/error.c engine/model/error.h \
	engine/model/gemm.c engine/model/gemm.h \
	engine/model/portable.h \
	engine/model/tensor.c engine/model/tensor.h

libengine_a_SOURCES += \
	engine/backend.h \
	engine/buddy.c engine/buddy.h \
	engine/buffer.c \
	engine/engine.c engine/engine.h \
	engine/epilogue.h engine/epilogue_steps.h \
	engine/housekeeper.c engine/housekeeper.h \
	engine/internal.h \
	engine/pool.c engine/pool.h \
	engine/product.c engine/product.h \
	engine/queue.c engine/queue.h \
	engine/random.h

check_LIBRARIES += libtrial.a
libtrial_a_SOURCES = \
	tests/lib/engines.c tests/lib/engines.h \
	tests/lib/pattern.c tests/lib/pattern.h \
	tests/lib/reference.c tests/lib/reference.h \
	tests/lib/sample.c tests/lib/sample.h \
	tests/lib/trial.c tests/lib/trial.h \
	tests/lib/unit.h

engine_tests = test_engine test_table
check_PROGRAMS += $(engine_tests)
c_tests += $(engine_tests)

test_engine_SOURCES = tests/unit/test_engine.c
test_engine_LDADD = libtrial.a $(ENGINE_LIBS) $(CMOCKA_LIBS)
test_table_SOURCES = tests/unit/test_table.c
test_table_LDADD = libtrial.a $(ENGINE_LIBS) $(CMOCKA_LIBS)
