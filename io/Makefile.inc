libengine_la_SOURCES += \
	io/array/chunks.c io/array/chunks.h io/array/elements.c io/array/elements.h \
	io/array/gather.c io/array/gather.h io/array/put.c io/array/put.h io/array/slab.c io/array/slab.h io/array/task.c \
	io/array/task.h io/canvas/canvas.h io/canvas/shapes.c io/canvas/shapes.h io/cf/cf.h \
	io/cf/time.c io/cf/unpack.c io/codec/checksums.c io/codec/checksums.h io/codec/codec.c \
	io/codec/codec.h io/codec/filters.c io/codec/filters.h io/codec/kinds.h \
	io/formats/csv/aligned.c io/formats/csv/body.c io/formats/csv/csv.h io/formats/csv/draft.c \
	io/formats/csv/fill.c io/formats/csv/kinds.c io/formats/csv/numbers.c \
	io/formats/csv/rows.c io/formats/csv/survey.c io/formats/csv/times.c \
	io/formats/hdf5/hdf5.h io/formats/json/cells.c io/formats/json/json.c \
	io/formats/json/json.h io/formats/json/names.c io/formats/json/table.c \
	io/formats/json/table.h io/formats/media/bmp.c io/formats/media/media.c \
	io/formats/media/media.h io/formats/media/resize.c io/formats/onnx/collection.c \
	io/formats/onnx/collection.h io/formats/onnx/external.c io/formats/onnx/open.c \
	io/formats/onnx/proto.c io/formats/onnx/proto.h io/formats/onnx/tensor.c \
	io/formats/onnx/value.c io/formats/onnx/wire.c io/formats/onnx/wire.h io/helper/channel.c \
	io/helper/channel.h io/helper/helper.c io/helper/helper.h io/helper/process.c \
	io/helper/process.h io/mpi/mpi.h io/store/access.c io/store/access.h io/store/blob.c \
	io/store/blob.h io/store/bucket/lease.c io/store/bucket/lease.h io/store/bucket/objects.c \
	io/store/bucket/objects.h io/store/bucket/redo.c io/store/bucket/redo.h \
	io/store/bucket/service.c io/store/bucket/service.h io/store/bucket/settings.c \
	io/store/bucket/settings.h io/store/bucket/signature.c io/store/bucket/signature.h \
	io/store/bucket/upload.c io/store/bucket/upload.h io/store/bucket/xml.c \
	io/store/bucket/xml.h io/store/fetch.c io/store/fetch.h io/store/file.c io/store/file.h \
	io/store/flight.c io/store/flight.h io/store/folder.c io/store/folder.h io/store/http.c \
	io/store/http.h io/store/journal.c io/store/journal.h io/store/local.c io/store/local.h \
	io/store/mapping.c io/store/mapping.h io/store/open.c io/store/open.h io/store/pages.c \
	io/store/pages.h io/store/patch.c io/store/patch.h io/store/place.c io/store/place.h \
	io/store/recover.c io/store/recover.h io/store/remote.c io/store/remote.h \
	io/store/remote_store.c io/store/staging.c io/store/staging.h io/store/stamp.c \
	io/store/stamp.h io/store/store.c io/store/store.h io/store/transaction.c \
	io/store/transaction.h io/store/turn.c io/store/turn.h io/store/writers.c \
	io/store/writers.h io/store/zip.h io/text/unicode.h io/text/utf8.c io/text/utf8.h
libengine_la_SOURCES += io/store/links.c io/store/links.h io/store/staged.c io/store/staged.h
libengine_la_SOURCES += io/store/overwrite.c io/store/overwrite.h io/store/unfinished.c io/store/unfinished.h

# Helper programs are found beside the modules.
helperdir = $(pkglibdir)
helper_PROGRAMS = modules/format-helper
modules_format_helper_SOURCES = \
	base/error.c base/heap.c io/helper/inside.c io/helper/inside.h io/helper/main.c
modules_format_helper_CFLAGS = $(AM_CFLAGS)
modules_format_helper_LDFLAGS = $(AM_LDFLAGS) -export-dynamic

if HAVE_GRIB
pkglib_LTLIBRARIES += modules/grib.la
modules_grib_la_SOURCES = io/formats/grib/eccodes.c
modules_grib_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_grib_la_LIBADD = -leccodes
endif

if HAVE_MATLAB
pkglib_LTLIBRARIES += modules/matlab.la
modules_matlab_la_SOURCES = io/formats/matlab/matio.c
modules_matlab_la_CFLAGS = $(AM_CFLAGS) $(MATLAB_CFLAGS)
modules_matlab_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_matlab_la_LIBADD = $(MATLAB_LIBS)
endif

EXTRA_DIST += io/formats/tiff/tiff.h

if HAVE_TIFF
pkglib_LTLIBRARIES += modules/tiff.la
modules_tiff_la_SOURCES = io/formats/tiff/libtiff.c
modules_tiff_la_CFLAGS = $(AM_CFLAGS) $(TIFF_CFLAGS)
modules_tiff_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_tiff_la_LIBADD = $(TIFF_LIBS)
endif

if HAVE_GEOTIFF
pkglib_LTLIBRARIES += modules/geotiff.la
modules_geotiff_la_SOURCES = io/formats/tiff/geotiff.c
modules_geotiff_la_CFLAGS = $(AM_CFLAGS) $(GEOTIFF_CFLAGS)
modules_geotiff_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_geotiff_la_LIBADD = $(GEOTIFF_LIBS) -lgeotiff
endif

if HAVE_HDF5
pkglib_LTLIBRARIES += modules/hdf5.la
modules_hdf5_la_SOURCES = \
	io/formats/hdf5/ahead.c io/formats/hdf5/ahead.h \
	io/formats/hdf5/exchange.c io/formats/hdf5/exchange.h io/formats/hdf5/module.c \
	io/formats/hdf5/process.c io/formats/hdf5/process.h io/formats/hdf5/protocol.h
modules_hdf5_la_LDFLAGS = $(MODULE_LDFLAGS)

helper_PROGRAMS += modules/hdf5-helper
modules_hdf5_helper_SOURCES = \
	io/formats/hdf5/helper/attributes.c io/formats/hdf5/helper/driver.c \
	io/formats/hdf5/helper/file.c io/formats/hdf5/helper/filters.c io/formats/hdf5/helper/h5.h \
	io/formats/hdf5/helper/handles.c io/formats/hdf5/helper/locate.c \
	io/formats/hdf5/helper/lossy.c io/formats/hdf5/helper/main.c \
	io/formats/hdf5/helper/needs.c io/formats/hdf5/helper/read.c \
	io/formats/hdf5/helper/types.c io/formats/hdf5/helper/write.c io/helper/inside.c
modules_hdf5_helper_CFLAGS = $(AM_CFLAGS) $(HDF5_CFLAGS)
modules_hdf5_helper_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
modules_hdf5_helper_LDADD = libengine.la $(HDF5_LIBS) -lhdf5_hl
endif

if HAVE_CODECS
pkglib_LTLIBRARIES += modules/codecs.la
modules_codecs_la_SOURCES = io/codec/codecs.c
modules_codecs_la_CFLAGS = $(AM_CFLAGS) $(CODECS_CFLAGS)
modules_codecs_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_codecs_la_LIBADD = $(CODECS_LIBS)
endif

if HAVE_XZ
pkglib_LTLIBRARIES += modules/xz.la
modules_xz_la_SOURCES = io/codec/xz.c
modules_xz_la_CFLAGS = $(AM_CFLAGS) $(XZ_CFLAGS)
modules_xz_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_xz_la_LIBADD = $(XZ_LIBS) -lbz2
endif

if HAVE_HTTP
pkglib_LTLIBRARIES += modules/http.la
modules_http_la_SOURCES = io/store/curl.c
modules_http_la_CFLAGS = $(AM_CFLAGS) $(HTTP_CFLAGS)
modules_http_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_http_la_LIBADD = $(HTTP_LIBS)
endif

if HAVE_IMAGE
pkglib_LTLIBRARIES += modules/image.la
modules_image_la_SOURCES = io/formats/media/image.c
modules_image_la_CFLAGS = $(AM_CFLAGS) $(IMAGE_CFLAGS)
modules_image_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_image_la_LIBADD = $(IMAGE_LIBS)
endif

if HAVE_WEBP
pkglib_LTLIBRARIES += modules/webp.la
modules_webp_la_SOURCES = io/formats/media/webp.c
modules_webp_la_CFLAGS = $(AM_CFLAGS) $(WEBP_CFLAGS)
modules_webp_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_webp_la_LIBADD = $(WEBP_LIBS)
endif

if HAVE_SOUND
pkglib_LTLIBRARIES += modules/sound.la
modules_sound_la_SOURCES = io/formats/media/sound.c
modules_sound_la_CFLAGS = $(AM_CFLAGS) $(SOUND_CFLAGS)
modules_sound_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_sound_la_LIBADD = $(SOUND_LIBS)
endif

if HAVE_UNICODE
pkglib_LTLIBRARIES += modules/unicode.la
modules_unicode_la_SOURCES = io/text/unicode.c
modules_unicode_la_CFLAGS = $(AM_CFLAGS) $(UNICODE_CFLAGS)
modules_unicode_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_unicode_la_LIBADD = $(UNICODE_LIBS)
endif

EXTRA_DIST += io/codec/sha.h io/text/oniguruma.h

if HAVE_ONIGURUMA
pkglib_LTLIBRARIES += modules/oniguruma.la
modules_oniguruma_la_SOURCES = io/text/oniguruma.c
modules_oniguruma_la_CFLAGS = $(AM_CFLAGS) $(ONIGURUMA_CFLAGS)
modules_oniguruma_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_oniguruma_la_LIBADD = $(ONIGURUMA_LIBS)
endif

if HAVE_SHA
pkglib_LTLIBRARIES += modules/sha.la
modules_sha_la_SOURCES = io/codec/sha.c
modules_sha_la_CFLAGS = $(AM_CFLAGS) $(SHA_CFLAGS)
modules_sha_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_sha_la_LIBADD = $(SHA_LIBS)
endif

if HAVE_SOXR
pkglib_LTLIBRARIES += modules/soxr.la
modules_soxr_la_SOURCES = io/formats/media/soxr.c
modules_soxr_la_CFLAGS = $(AM_CFLAGS) $(SOXR_CFLAGS)
modules_soxr_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_soxr_la_LIBADD = $(SOXR_LIBS)
endif

if HAVE_ZIP
pkglib_LTLIBRARIES += modules/zip.la
modules_zip_la_SOURCES = io/store/zip.c
modules_zip_la_CFLAGS = $(AM_CFLAGS) $(ZIP_CFLAGS)
modules_zip_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_zip_la_LIBADD = $(ZIP_LIBS)
endif

if HAVE_MPI
pkglib_LTLIBRARIES += modules/mpi.la
modules_mpi_la_SOURCES = io/mpi/mpi.c
modules_mpi_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
modules_mpi_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_mpi_la_LIBADD = $(MPI_LIBS)
endif

if HAVE_CAIRO
pkglib_LTLIBRARIES += modules/cairo.la
modules_cairo_la_SOURCES = io/canvas/cairo.c
modules_cairo_la_CFLAGS = $(AM_CFLAGS) $(CAIRO_CFLAGS)
modules_cairo_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_cairo_la_LIBADD = $(CAIRO_LIBS)
endif
