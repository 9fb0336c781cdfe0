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
