libengine_la_SOURCES += \
	io/arena.c io/arena.h io/canvas.h io/cf.h io/cf_time.c io/cf_unpack.c io/chunks.c \
	io/chunks.h io/codec.c io/codec.h io/elements.c io/elements.h io/gather.c io/gather.h \
	io/hdf5.h io/media.h io/mpi.h io/onnx/collection.c io/onnx/collection.h io/onnx/external.c \
	io/onnx/open.c io/onnx/proto.c io/onnx/proto.h io/onnx/tensor.c io/onnx/value.c \
	io/onnx/wire.c io/onnx/wire.h io/slab.c io/slab.h io/task.c io/task.h io/unicode.h \
	io/utf8.c io/utf8.h io/zip.h

libengine_la_SOURCES += \
	io/csv.c io/csv.h io/csv_numbers.c

libengine_la_SOURCES += \
	io/store/access.c io/store/access.h io/store/blob.c io/store/blob.h io/store/file.c \
	io/store/file.h io/store/folder.c io/store/folder.h io/store/journal.c io/store/journal.h \
	io/store/local.c io/store/local.h io/store/mapping.c io/store/mapping.h io/store/pages.c \
	io/store/pages.h io/store/patch.c io/store/patch.h io/store/place.c io/store/place.h \
	io/store/recover.c io/store/recover.h io/store/remote.c io/store/remote.h \
	io/store/staging.c io/store/staging.h io/store/stamp.c io/store/stamp.h io/store/store.c \
	io/store/store.h io/store/transaction.c io/store/transaction.h io/store/turn.c \
	io/store/turn.h io/store/writers.c io/store/writers.h

libengine_la_SOURCES += \
	io/csv_aligned.c io/csv_body.c io/csv_draft.c io/csv_fill.c io/csv_kinds.c io/csv_survey.c \
	io/csv_times.c

libengine_la_SOURCES += \
	io/bmp.c io/checksums.c io/checksums.h io/filters.c io/filters.h io/json.c io/json.h \
	io/json_cells.c io/json_names.c io/json_table.c io/json_table.h io/media.c

if HAVE_HDF5
pkglib_LTLIBRARIES += modules/hdf5.la
modules_hdf5_la_SOURCES = \
	io/hdf5/channel.c io/hdf5/channel.h io/hdf5/exchange.c io/hdf5/exchange.h io/hdf5/module.c \
	io/hdf5/process.c io/hdf5/process.h io/hdf5/protocol.h
modules_hdf5_la_LDFLAGS = $(MODULE_LDFLAGS)

# The module finds the helper beside itself.
helperdir = $(pkglibdir)
helper_PROGRAMS = modules/hdf5-helper
modules_hdf5_helper_SOURCES = \
	io/hdf5/channel.c io/hdf5/helper/attributes.c io/hdf5/helper/driver.c \
	io/hdf5/helper/file.c io/hdf5/helper/filters.c io/hdf5/helper/h5.h \
	io/hdf5/helper/handles.c io/hdf5/helper/locate.c io/hdf5/helper/lossy.c \
	io/hdf5/helper/main.c io/hdf5/helper/needs.c io/hdf5/helper/read.c io/hdf5/helper/types.c \
	io/hdf5/helper/write.c
modules_hdf5_helper_CFLAGS = $(AM_CFLAGS) $(HDF5_CFLAGS)
modules_hdf5_helper_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
modules_hdf5_helper_LDADD = libengine.la $(HDF5_LIBS) -lhdf5_hl
endif

if HAVE_CODECS
pkglib_LTLIBRARIES += modules/codecs.la
modules_codecs_la_SOURCES = io/libraries/codecs.c
modules_codecs_la_CFLAGS = $(AM_CFLAGS) $(CODECS_CFLAGS)
modules_codecs_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_codecs_la_LIBADD = $(CODECS_LIBS)
endif

if HAVE_XZ
pkglib_LTLIBRARIES += modules/xz.la
modules_xz_la_SOURCES = io/libraries/xz.c
modules_xz_la_CFLAGS = $(AM_CFLAGS) $(XZ_CFLAGS)
modules_xz_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_xz_la_LIBADD = $(XZ_LIBS) -lbz2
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

if HAVE_WEBP
pkglib_LTLIBRARIES += modules/webp.la
modules_webp_la_SOURCES = io/libraries/webp.c
modules_webp_la_CFLAGS = $(AM_CFLAGS) $(WEBP_CFLAGS)
modules_webp_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_webp_la_LIBADD = $(WEBP_LIBS)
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
