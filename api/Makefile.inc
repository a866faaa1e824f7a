lib_LTLIBRARIES = libtshell.la
libtshell_la_SOURCES = \
	api/array.c api/array.h api/buffer.c api/dlpack.c api/dlpack.h api/folder.c api/model.c \
	api/model.h api/run.c api/turn.h
libtshell_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1
libtshell_la_LIBADD = libbind.la libengine.la $(LUA_LIBS)
include_HEADERS = api/tshell.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = api/tshell.pc
