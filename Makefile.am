ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE -DTS_MODULE_DIR='"$(pkglibdir)"' $(LUA_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wno-missing-field-initializers \
	-fno-semantic-interposition
AM_LDFLAGS =
if WERROR
AM_CFLAGS += -Werror
endif
if SANITIZE
AM_CFLAGS += -fsanitize=$(SANITIZERS) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif

if FUZZER
# Clang objects to NULL + 0, which is how an empty array ends here.
AM_CFLAGS += -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow
endif

# The engine, which goes into both the program and the module for stock Lua.
noinst_LTLIBRARIES = libengine.la
libengine_la_SOURCES =
libengine_la_LIBADD = -lm

# Modules are loaded at first use, and call back into whichever of the two loaded them.
MODULE_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version
pkglib_LTLIBRARIES =

EXTRA_DIST = dev pyproject.toml debian/changelog debian/control debian/copyright debian/rules \
	debian/source/format
CLEANFILES =

include base/Makefile.inc
include tensor/Makefile.inc
include gpu/Makefile.inc
include io/Makefile.inc
include graph/Makefile.inc
include lua/Makefile.inc
include api/Makefile.inc
include shell/Makefile.inc
include python/Makefile.inc
include tests/Makefile.inc
include examples/Makefile.inc
include bench/Makefile.inc
include docs/Makefile.inc

print-lint-flags:
	@echo -std=c11 -I$(abs_top_srcdir) -I$(abs_top_srcdir)/api -D_GNU_SOURCE -DTS_MODULE_DIR='"."' -DPACKAGE_VERSION='"0"' \
		$(LUA_CFLAGS) $(HDF5_CFLAGS) $(ZIP_CFLAGS) $(UNICODE_CFLAGS) $(CODECS_CFLAGS) $(HTTP_CFLAGS) \
		$(MATLAB_CFLAGS) $(TIFF_CFLAGS) $(GEOTIFF_CFLAGS) \
		$(IMAGE_CFLAGS) $(SOUND_CFLAGS) $(LAPACK_CFLAGS) $(MPI_CFLAGS) \
		$(CAIRO_CFLAGS) $(JUPYTER_CFLAGS) $(MARKDOWN_CFLAGS) $(CUDA_MODULE_CFLAGS) $(PYTHON_CFLAGS)
.PHONY: print-lint-flags
