# TS_MODULE(NAME, PREFIX, PURPOSE, PACKAGE, CHECK)
#
# An optional module: built if CHECK sets ts_found=yes, left out by --without-NAME, and required by
# --with-NAME. Defines the Automake conditional HAVE_PREFIX.
AC_DEFUN([TS_MODULE], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $3])], [], [with_$1=check])
  ts_found=no
  AS_IF([test "x$with_$1" != xno], [$5])
  AS_IF([test "x$with_$1$ts_found" = xyesno], [AC_MSG_ERROR([--with-$1 needs the package $4])])
  AS_IF([test "x$ts_found" = xno], [ts_left_out="$ts_left_out
  $3 (needs $4)"])
  AM_CONDITIONAL([HAVE_$2], [test "x$ts_found" = xyes])
])

# TS_PKG_MODULE(NAME, PREFIX, PURPOSE, PACKAGE, PKG-CONFIG-NAMES)
AC_DEFUN([TS_PKG_MODULE], [
  TS_MODULE([$1], [$2], [$3], [$4], [PKG_CHECK_MODULES([$2], [$5], [ts_found=yes], [:])])
])
