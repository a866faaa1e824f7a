libengine_la_SOURCES += \
	graph/arguments.c graph/body.c graph/body.h graph/fold.c graph/fuse.c graph/model.c \
	graph/model.h graph/names.c graph/names.h graph/operator.c graph/operator.h \
	graph/ops/attention.c graph/ops/constant.c graph/ops/control.c graph/ops/elementwise.c \
	graph/ops/fused.c graph/ops/heads.c graph/ops/heads.h graph/ops/mask.c graph/ops/matmul.c \
	graph/ops/normalize.c graph/ops/quantize.c graph/ops/recurrent.c graph/ops/reduce.c \
	graph/ops/resize.c graph/ops/scatter.c graph/ops/select.c graph/ops/shape.c \
	graph/ops/terms.h graph/ops/window.c graph/plan.c graph/plan.h graph/port.c graph/run.c \
	graph/step.c
