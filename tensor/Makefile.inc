libengine_la_SOURCES += \
	tensor/attention.c tensor/attention.h tensor/conv.c tensor/conv.h tensor/conv_matmul.c \
	tensor/conv_transpose.c tensor/convert.c tensor/convert.h tensor/copy.c tensor/copy.h \
	tensor/cpu/attention.c tensor/cpu/chain.c tensor/cpu/chain.h tensor/cpu/conv.c \
	tensor/cpu/device.c tensor/cpu/fill.c tensor/cpu/gather.c tensor/cpu/kernels.h \
	tensor/cpu/lanes.c tensor/cpu/layers.h tensor/cpu/loops.c tensor/cpu/loops.h \
	tensor/cpu/map.c tensor/cpu/map_strings.c tensor/cpu/matmul.c tensor/cpu/memory.c \
	tensor/cpu/normalize.c tensor/cpu/packed/activate.c tensor/cpu/packed/coded.c \
	tensor/cpu/packed/depthwise.c tensor/cpu/packed/gather.c tensor/cpu/packed/layer.c \
	tensor/cpu/packed/multiply.c tensor/cpu/packed/requantize.c tensor/cpu/packed/scratch.c \
	tensor/cpu/packed/weights.c tensor/cpu/packed/weights.h tensor/cpu/packed/winograd.c \
	tensor/cpu/plain.c tensor/cpu/plain.h tensor/cpu/plane.c tensor/cpu/plane.h \
	tensor/cpu/pool.c tensor/cpu/reduce.c tensor/cpu/sort.c tensor/cpu/summary.c \
	tensor/cpu/summary.h tensor/cpu/sweep.c tensor/cpu/sweep.h tensor/cpu/tally.c \
	tensor/cpu/walk.c tensor/cpu/walk.h tensor/create.c tensor/create.h tensor/cursor.h \
	tensor/datetime.c tensor/datetime.h tensor/deferred.c tensor/deferred.h tensor/device.c \
	tensor/device.h tensor/dtype.c tensor/dtype.h tensor/einsum.c tensor/error.c \
	tensor/error.h tensor/fault.h tensor/fft.c tensor/fft.h tensor/finish.c tensor/finish.h \
	tensor/folders.h tensor/fused.c tensor/fused.h tensor/gather.c tensor/gather.h \
	tensor/snapshot.c tensor/snapshot.h tensor/xxh64.c tensor/xxh64.h \
	tensor/half.h tensor/hash.h tensor/heap.c tensor/heap.h tensor/index.c tensor/index.h \
	tensor/index_parse.c tensor/interrupt.c tensor/interrupt.h tensor/join.c tensor/join.h \
	tensor/layout.c tensor/layout.h tensor/linalg.c tensor/linalg.h tensor/machine.c \
	tensor/machine.h tensor/map.c tensor/map.h tensor/map_special.c tensor/map_special.h \
	tensor/map_times.c tensor/matmul.c tensor/matmul.h tensor/module.c tensor/module.h \
	tensor/narrow.c tensor/narrow.h tensor/narrow_codec.h tensor/normalize.c \
	tensor/normalize.h tensor/ops.def tensor/packed.h tensor/pool.c tensor/pool.h \
	tensor/prepared.c tensor/progress.c tensor/progress.h tensor/random.c tensor/random.h \
	tensor/rank.c tensor/rank.h tensor/recycle.h tensor/reduce.c tensor/reduce.h \
	tensor/reductions.def tensor/call.c tensor/call.h tensor/context.h tensor/evictable.c tensor/evictable.h tensor/operation.c tensor/operation.h tensor/resize.c \
	tensor/resize.h tensor/scalar.h tensor/shape.c tensor/shape.h tensor/sort.c tensor/sort.h \
	tensor/storage.c tensor/storage.h tensor/table.h tensor/tally.h tensor/tensor.c \
	tensor/tensor.h tensor/text.c tensor/text.h tensor/threads.c tensor/threads.h \
	tensor/transfer.c tensor/transfer.h tensor/view.c tensor/view.h tensor/window.c \
	tensor/window.h
libengine_la_SOURCES += tensor/recycle.c

# The inner loops, built once for each instruction set and chosen at run time.
loop_sources = \
	tensor/cpu/simd/cast.c tensor/cpu/simd/cast.inc tensor/cpu/simd/channels.c \
	tensor/cpu/simd/coded.c tensor/cpu/simd/each_type.h tensor/cpu/simd/finish.c \
	tensor/cpu/simd/floats.h tensor/cpu/simd/gemm.c tensor/cpu/simd/gemm.inc \
	tensor/cpu/simd/map.c tensor/cpu/simd/map.inc tensor/cpu/simd/maths.h \
	tensor/cpu/simd/module.c tensor/cpu/simd/move.c tensor/cpu/simd/move.inc \
	tensor/cpu/simd/normalize.c tensor/cpu/simd/normalize.inc tensor/cpu/simd/panels.c \
	tensor/cpu/simd/radix.inc tensor/cpu/simd/random.c tensor/cpu/simd/reduce.c \
	tensor/cpu/simd/reduce.inc tensor/cpu/simd/scores.c tensor/cpu/simd/simd.h \
	tensor/cpu/simd/sort.c tensor/cpu/simd/sort.inc tensor/cpu/simd/tally.c \
	tensor/cpu/simd/whole.c tensor/cpu/simd/winograd.c
LOOP_CFLAGS = $(AM_CFLAGS) -fopenmp-simd -fwrapv -fno-math-errno -fno-trapping-math \
	-ffp-contract=fast -fvisibility=hidden -Wno-type-limits -Wno-pass-failed \
	-Wno-bitwise-conditional-parentheses $(NO_PRE_CFLAGS)
AVX2_CFLAGS = -mavx2 -mfma -mf16c -mbmi2
AVX512_CFLAGS = $(AVX2_CFLAGS) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512

pkglib_LTLIBRARIES += modules/loops-base.la
modules_loops_base_la_SOURCES = $(loop_sources)
modules_loops_base_la_CFLAGS = $(LOOP_CFLAGS)
modules_loops_base_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_loops_base_la_LIBADD = -lm

if X86
pkglib_LTLIBRARIES += modules/loops-avx2.la
modules_loops_avx2_la_SOURCES = $(loop_sources)
modules_loops_avx2_la_CFLAGS = $(LOOP_CFLAGS) $(AVX2_CFLAGS)
modules_loops_avx2_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_loops_avx2_la_LIBADD = -lm

pkglib_LTLIBRARIES += modules/loops-avx512.la
modules_loops_avx512_la_SOURCES = $(loop_sources)
modules_loops_avx512_la_CFLAGS = $(LOOP_CFLAGS) $(AVX512_CFLAGS)
modules_loops_avx512_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_loops_avx512_la_LIBADD = -lm
endif

if HAVE_OPENMP
pkglib_LTLIBRARIES += modules/openmp.la
modules_openmp_la_SOURCES = tensor/cpu/openmp.c
modules_openmp_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
modules_openmp_la_LDFLAGS = $(MODULE_LDFLAGS)
endif

if HAVE_DNNL
pkglib_LTLIBRARIES += modules/dnnl.la
modules_dnnl_la_SOURCES = tensor/cpu/dnnl.c
modules_dnnl_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_dnnl_la_LIBADD = -ldnnl
endif

if HAVE_LAPACK
pkglib_LTLIBRARIES += modules/lapack.la
modules_lapack_la_SOURCES = tensor/cpu/lapack.c
modules_lapack_la_CFLAGS = $(AM_CFLAGS) $(LAPACK_CFLAGS)
modules_lapack_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_lapack_la_LIBADD = $(LAPACK_LIBS) -lm
endif

if HAVE_FFTW
pkglib_LTLIBRARIES += modules/fftw.la
modules_fftw_la_SOURCES = tensor/cpu/fftw.c
modules_fftw_la_CFLAGS = $(AM_CFLAGS) $(FFTW_CFLAGS)
modules_fftw_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_fftw_la_LIBADD = $(FFTW_LIBS)
endif
