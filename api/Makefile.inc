lib_LTLIBRARIES = libtshell.la
libtshell_la_SOURCES = api/folder.c api/model.c
libtshell_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0
libtshell_la_LIBADD = libbind.la libengine.la $(LUA_LIBS)
include_HEADERS = api/tshell.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = api/tshell.pc
