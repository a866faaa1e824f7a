libengine_la_SOURCES += \
	io/arena.c io/arena.h io/blob.c io/blob.h io/canvas.h io/cf.h io/cf_time.c io/cf_unpack.c \
	io/chunks.c io/chunks.h io/codec.c io/codec.h io/csv.c io/csv.h io/csv_numbers.c \
	io/draft.c io/draft.h io/elements.c io/elements.h io/file.c io/file.h io/gather.c \
	io/hdf5.h io/mapping.c io/mapping.h io/media.h io/mpi.h io/onnx/collection.c \
	io/onnx/collection.h io/onnx/external.c io/onnx/open.c io/onnx/proto.c io/onnx/proto.h \
	io/onnx/tensor.c io/onnx/value.c io/onnx/wire.c io/onnx/wire.h io/slab.c io/slab.h \
	io/unicode.h io/utf8.c io/utf8.h io/zip.h

libengine_la_SOURCES += \
	io/csv_aligned.c io/csv_body.c io/csv_draft.c io/csv_fill.c io/csv_kinds.c \
	io/csv_survey.c io/csv_times.c

if HAVE_HDF5
pkglib_LTLIBRARIES += modules/hdf5.la
modules_hdf5_la_SOURCES = \
	io/hdf5/attributes.c io/hdf5/chunks.c io/hdf5/driver.c io/hdf5/file.c io/hdf5/h5.h \
	io/hdf5/handles.c io/hdf5/needs.c io/hdf5/read.c io/hdf5/types.c io/hdf5/write.c
modules_hdf5_la_CFLAGS = $(AM_CFLAGS) $(HDF5_CFLAGS)
modules_hdf5_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_hdf5_la_LIBADD = $(HDF5_LIBS) -lhdf5_hl
endif

if HAVE_CODECS
pkglib_LTLIBRARIES += modules/codecs.la
modules_codecs_la_SOURCES = io/libraries/codecs.c
modules_codecs_la_CFLAGS = $(AM_CFLAGS) $(CODECS_CFLAGS)
modules_codecs_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_codecs_la_LIBADD = $(CODECS_LIBS)
endif

if HAVE_HTTP
pkglib_LTLIBRARIES += modules/http.la
modules_http_la_SOURCES = io/libraries/http.c
modules_http_la_CFLAGS = $(AM_CFLAGS) $(HTTP_CFLAGS)
modules_http_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_http_la_LIBADD = $(HTTP_LIBS)
endif

if HAVE_IMAGE
pkglib_LTLIBRARIES += modules/image.la
modules_image_la_SOURCES = io/libraries/image.c
modules_image_la_CFLAGS = $(AM_CFLAGS) $(IMAGE_CFLAGS)
modules_image_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_image_la_LIBADD = $(IMAGE_LIBS)
endif

if HAVE_SOUND
pkglib_LTLIBRARIES += modules/sound.la
modules_sound_la_SOURCES = io/libraries/sound.c
modules_sound_la_CFLAGS = $(AM_CFLAGS) $(SOUND_CFLAGS)
modules_sound_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_sound_la_LIBADD = $(SOUND_LIBS)
endif

if HAVE_UNICODE
pkglib_LTLIBRARIES += modules/unicode.la
modules_unicode_la_SOURCES = io/libraries/unicode.c
modules_unicode_la_CFLAGS = $(AM_CFLAGS) $(UNICODE_CFLAGS)
modules_unicode_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_unicode_la_LIBADD = $(UNICODE_LIBS)
endif

if HAVE_ZIP
pkglib_LTLIBRARIES += modules/zip.la
modules_zip_la_SOURCES = io/libraries/zip.c
modules_zip_la_CFLAGS = $(AM_CFLAGS) $(ZIP_CFLAGS)
modules_zip_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_zip_la_LIBADD = $(ZIP_LIBS)
endif

if HAVE_MPI
pkglib_LTLIBRARIES += modules/mpi.la
modules_mpi_la_SOURCES = io/libraries/mpi.c
modules_mpi_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
modules_mpi_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_mpi_la_LIBADD = $(MPI_LIBS)
endif

if HAVE_CAIRO
pkglib_LTLIBRARIES += modules/cairo.la
modules_cairo_la_SOURCES = io/libraries/cairo.c
modules_cairo_la_CFLAGS = $(AM_CFLAGS) $(CAIRO_CFLAGS)
modules_cairo_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_cairo_la_LIBADD = $(CAIRO_LIBS)
endif
