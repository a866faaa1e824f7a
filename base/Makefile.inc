libengine_la_SOURCES += \
	base/arena.c base/arena.h base/clock.h base/cursor.h base/error.c base/error.h \
	base/fault.h base/folders.h base/hash.h base/heap.c base/heap.h base/interrupt.c \
	base/interrupt.h base/libraries.c base/libraries.h base/machine.c base/machine.h \
	base/module.c base/module.h base/progress.c base/progress.h base/rank.c base/rank.h \
	base/recycle.c base/recycle.h base/threads.c base/threads.h base/workers.c base/workers.h \
	base/xxh64.c base/xxh64.h
libengine_la_SOURCES += base/bundled.h
libengine_la_SOURCES += base/buffer.c base/buffer.h

if HAVE_OPENMP
pkglib_LTLIBRARIES += modules/openmp.la
modules_openmp_la_SOURCES = base/openmp.c
modules_openmp_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
modules_openmp_la_LDFLAGS = $(MODULE_LDFLAGS)
endif

