if HAVE_CUDA
libengine_a_SOURCES += \
	engine/cuda/backend.c \
	engine/cuda/dispatcher.c engine/cuda/dispatcher.h \
	engine/cuda/open.c engine/cuda/open.h \
	engine/cuda/card/device.c engine/cuda/card/device.h \
	engine/cuda/kernels/gather.h \
	engine/cuda/kernels/kernels.h \
	engine/cuda/kernels/screen.h \
	engine/cuda/kernels/residues/residues.h \
	engine/cuda/memory/block_cache.c engine/cuda/memory/block_cache.h \
	engine/cuda/memory/lane.c engine/cuda/memory/lane.h \
	engine/cuda/memory/operand.c engine/cuda/memory/operand.h \
	engine/cuda/memory/packed.c engine/cuda/memory/packed.h \
	engine/cuda/memory/place.c engine/cuda/memory/place.h \
	engine/cuda/plan/catalog.c engine/cuda/plan/catalog.h \
	engine/cuda/plan/choice.h \
	engine/cuda/plan/copy2d.c engine/cuda/plan/copy2d.h \
	engine/cuda/plan/cost.c engine/cuda/plan/cost.h \
	engine/cuda/plan/estimate.c engine/cuda/plan/estimate.h \
	engine/cuda/plan/partition.c engine/cuda/plan/partition.h \
	engine/cuda/plan/partition_search.c \
	engine/cuda/plan/plan.c engine/cuda/plan/plan.h \
	engine/cuda/plan/residue_blocks.c engine/cuda/plan/residue_blocks.h \
	engine/cuda/plan/stored.c engine/cuda/plan/stored.h \
	engine/cuda/run/blocks.c engine/cuda/run/blocks.h \
	engine/cuda/run/cusolver.c engine/cuda/run/cusolver.h \
	engine/cuda/run/graph_cache.c engine/cuda/run/graph_cache.h \
	engine/cuda/run/grouped.c engine/cuda/run/grouped.h \
	engine/cuda/run/merge.c engine/cuda/run/merge.h \
	engine/cuda/run/multiply.c engine/cuda/run/multiply.h \
	engine/cuda/run/residues.c engine/cuda/run/residues.h \
	engine/cuda/run/runner.c engine/cuda/run/runner.h \
	engine/cuda/run/step.c engine/cuda/run/step.h \
	engine/cuda/run/transfer_pipeline.c engine/cuda/run/transfer_pipeline.h

cuda_objects += \
	engine/cuda/kernels/hopper/loops/direct.o \
	engine/cuda/kernels/simt/tiles.o \
	engine/cuda/kernels/hopper/loops/fp8.o \
	engine/cuda/kernels/hopper/loops/scaled.o \
	engine/cuda/kernels/hopper/loops/rounded.o \
	engine/cuda/kernels/hopper/loops/f32.o \
	engine/cuda/kernels/hopper/loops/f64.o \
	engine/cuda/kernels/mma/direct.o \
	engine/cuda/kernels/mma/fp8.o \
	engine/cuda/kernels/mma/f32.o \
	engine/cuda/kernels/mma/f64.o \
	engine/cuda/kernels/mma/scaled.o \
	engine/cuda/kernels/residues/convert.o \
	engine/cuda/kernels/residues/guard.o \
	engine/cuda/kernels/passes/combine.o \
	engine/cuda/kernels/passes/dequantize.o \
	engine/cuda/kernels/passes/finish.o \
	engine/cuda/kernels/passes/screen.o \
	engine/cuda/kernels/passes/generate.o \
	engine/cuda/kernels/passes/pack.o \
	engine/cuda/kernels/probe.o \
	engine/cuda/kernels/passes/rank.o \
	engine/cuda/kernels/passes/rows.o \
	engine/cuda/kernels/passes/split.o \
	engine/cuda/kernels/passes/unfold.o
endif

EXTRA_DIST += $(call sources_matching,engine/cuda/kernels/*.cu*) \
	$(call sources_matching,engine/cuda/kernels/*/*.cu*) \
	$(call sources_matching,engine/cuda/kernels/*/*/*.cu*)
