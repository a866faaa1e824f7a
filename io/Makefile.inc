libengine_la_SOURCES += \
	io/arena.c io/arena.h io/engine.c io/engine.h io/file.c io/file.h io/foreign.c \
	io/foreign.h io/npy/decode.c io/npy/encode.c io/npy/file.c io/npy/header.c io/npy/npy.h \
	io/onnx/collection.c io/onnx/collection.h io/onnx/external.c io/onnx/proto.c \
	io/onnx/proto.h io/onnx/tensor.c io/onnx/value.c io/onnx/wire.c io/onnx/wire.h io/store.c \
	io/store.h io/unicode.h io/utf8.c io/utf8.h io/writer.c io/writer.h

if HAVE_HDF5
pkglib_LTLIBRARIES += modules/hdf5.la
modules_hdf5_la_SOURCES = \
	io/hdf5/attributes.c io/hdf5/h5.h io/hdf5/handles.c io/hdf5/needs.c io/hdf5/read.c \
	io/hdf5/store.c io/hdf5/types.c io/hdf5/write.c
modules_hdf5_la_CFLAGS = $(AM_CFLAGS) $(HDF5_CFLAGS)
modules_hdf5_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_hdf5_la_LIBADD = $(HDF5_LIBS)
endif

if HAVE_ZIP
pkglib_LTLIBRARIES += modules/npz.la
modules_npz_la_SOURCES = io/npy/npz.h io/npy/npz_read.c io/npy/npz_write.c
modules_npz_la_CFLAGS = $(AM_CFLAGS) $(ZIP_CFLAGS)
modules_npz_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_npz_la_LIBADD = $(ZIP_LIBS)
endif

if HAVE_UNICODE
pkglib_LTLIBRARIES += modules/unicode.la
modules_unicode_la_SOURCES = io/unicode/unicode.c
modules_unicode_la_CFLAGS = $(AM_CFLAGS) $(UNICODE_CFLAGS)
modules_unicode_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_unicode_la_LIBADD = $(UNICODE_LIBS)
endif
