# Conversions and the epilogue are plain loops, which GCC vectorises at -O2 only when asked.
AM_CFLAGS += -ftree-vectorize

libengine_a_SOURCES += \
	engine/cpu/backend.c \
	engine/cpu/copy.c \
	engine/cpu/copy.h \
	engine/cpu/few_rows.c \
	engine/cpu/grid.h \
	engine/cpu/isa.h \
	engine/cpu/isa_avx2.c \
	engine/cpu/isa_avx512.c \
	engine/cpu/isa_portable.c \
	engine/cpu/packed.c \
	engine/cpu/philox.c \
	engine/cpu/philox.h \
	engine/cpu/plan.c \
	engine/cpu/plan.h \
	engine/cpu/processor.c \
	engine/cpu/processor.h \
	engine/cpu/step.c \
	engine/cpu/step.h \
	engine/cpu/team.c \
	engine/cpu/team.h \
	engine/cpu/loops/all.h \
	engine/cpu/loops/finish.h \
	engine/cpu/loops/multiply.h \
	engine/cpu/loops/pack.h \
	engine/cpu/loops/typed.h
