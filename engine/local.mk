noinst_LIBRARIES += libengine.a
libengine_a_SOURCES += \
	engine/runtime/backend.h \
	engine/engine.c engine/engine.h \
	engine/lowering.c engine/lowering.h \
	engine/compute/combine.h \
	engine/runtime/info.h \
	engine/runtime/task.h \
	engine/runtime/mpsc_list.h \
	engine/runtime/queue.c engine/runtime/queue.h \
	engine/runtime/share.c engine/runtime/share.h \
	engine/runtime/solver.c engine/runtime/solver.h \
	engine/compute/epilogue.h \
	engine/compute/epilogue_steps.h \
	engine/compute/groups.c engine/compute/groups.h \
	engine/compute/product.c engine/compute/product.h \
	engine/compute/random.h \
	engine/compute/scaled.c engine/compute/scaled.h \
	engine/compute/window.h \
	engine/runtime/buddy.c engine/runtime/buddy.h \
	engine/runtime/buffer.c engine/runtime/buffer.h \
	engine/runtime/housekeeper.c engine/runtime/housekeeper.h \
	engine/runtime/pack_cache.c engine/runtime/pack_cache.h \
	engine/runtime/pool.c engine/runtime/pool.h

check_LIBRARIES += libtrial.a
libtrial_a_SOURCES = \
	tests/lib/describe.h \
	tests/lib/engines.c tests/lib/engines.h \
	tests/lib/pattern.c tests/lib/pattern.h \
	tests/lib/reference.c tests/lib/reference.h \
	tests/lib/runners.c tests/lib/runners.h \
	tests/lib/sample.c tests/lib/sample.h \
	tests/lib/table.c tests/lib/table.h \
	tests/lib/trial.c tests/lib/trial.h \
	tests/lib/unit.h

engine_tests = test_conv test_pack_cache test_engine test_pool test_product test_queue test_slices \
	test_table test_thread_pool test_top_k
check_PROGRAMS += $(engine_tests)
c_tests += $(engine_tests)

ENGINE_TEST_LIBS = libtrial.a $(ENGINE_LIBS) $(CMOCKA_LIBS)

test_conv_SOURCES = tests/unit/test_conv.c
test_conv_LDADD = $(ENGINE_TEST_LIBS)
test_pack_cache_SOURCES = tests/unit/test_pack_cache.c
test_pack_cache_LDADD = $(ENGINE_TEST_LIBS)
test_engine_SOURCES = tests/unit/test_engine.c
test_engine_LDADD = $(ENGINE_TEST_LIBS)
test_pool_SOURCES = tests/unit/test_pool.c
test_pool_LDADD = $(ENGINE_TEST_LIBS)
test_product_SOURCES = tests/unit/test_product.c
test_product_LDADD = $(ENGINE_TEST_LIBS)
test_queue_SOURCES = tests/unit/test_queue.c
test_queue_LDADD = $(ENGINE_TEST_LIBS)
test_slices_SOURCES = tests/unit/test_slices.c
test_slices_LDADD = $(ENGINE_TEST_LIBS)
test_table_SOURCES = tests/unit/test_table.c
test_table_LDADD = $(ENGINE_TEST_LIBS)
test_thread_pool_SOURCES = tests/unit/test_thread_pool.c
test_thread_pool_LDADD = $(ENGINE_TEST_LIBS)
test_top_k_SOURCES = tests/unit/test_top_k.c
test_top_k_LDADD = $(ENGINE_TEST_LIBS)
