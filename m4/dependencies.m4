# Finding libraries and Python modules. Each macro takes the name of a shell variable, MISSING, and
# appends to it the Debian package of whatever it cannot find, so one run reports them all.

# GEMMD_LIBRARY(PREFIX, MODULE, PACKAGE, MISSING)
# Sets PREFIX_CFLAGS, PREFIX_LIBS and have_PREFIX. Include folders become system folders, which keeps
# other people's headers out of our warnings.
AC_DEFUN([GEMMD_LIBRARY], [
PKG_CHECK_MODULES([$1], [$2], [have_$1=yes], [have_$1=no; $4="${$4} $3"])
$1_CFLAGS=`AS_ECHO([" ${$1_CFLAGS}"]) | sed 's/ -I/ -isystem /g'`
])

# GEMMD_MSGPACK(MISSING)
# msgpack-c's module was called msgpack before version 6. MSGPACK_STATIC_LIBS links its archive,
# where there is one, so that a test can fail its allocations too.
AC_DEFUN([GEMMD_MSGPACK], [
PKG_CHECK_EXISTS([msgpack-c], [msgpack_module=msgpack-c], [msgpack_module=msgpack])
AC_SUBST([MSGPACK_MODULE], [$msgpack_module])
GEMMD_LIBRARY([MSGPACK], [$msgpack_module], [libmsgpack-dev], [$1])
saved_libs=$LIBS
LIBS="-Wl,-Bstatic $MSGPACK_LIBS -Wl,-Bdynamic"
AC_CHECK_FUNC([msgpack_version],
    [MSGPACK_STATIC_LIBS=`AS_ECHO([" $MSGPACK_LIBS"]) | sed 's/ -l\(msgpack@<:@^ @:>@*\)/ -l:lib\1.a/'`],
    [MSGPACK_STATIC_LIBS=$MSGPACK_LIBS])
LIBS=$saved_libs
AC_SUBST([MSGPACK_STATIC_LIBS])
])

# GEMMD_METRICS
# libmicrohttpd, unless --without-metrics. Sets the conditional HAVE_MICROHTTPD and metrics_summary.
AC_DEFUN([GEMMD_METRICS], [
AC_ARG_WITH([metrics],
            [AS_HELP_STRING([--with-metrics],
                            [serve metrics with libmicrohttpd @<:@default: if found@:>@])])
metrics_summary=no
AS_IF([test "$with_metrics" != no], [
    GEMMD_LIBRARY([MICROHTTPD], [libmicrohttpd >= 0.9.71], [libmicrohttpd-dev], [missing_for_metrics])
    metrics_summary=GEMMD_YES_UNLESS([$missing_for_metrics])
])
AS_IF([test "$with_metrics" = yes && test "$have_MICROHTTPD" != yes],
      [AC_MSG_ERROR([libmicrohttpd is missing. On Debian or Ubuntu: apt-get install libmicrohttpd-dev])])
AM_CONDITIONAL([HAVE_MICROHTTPD], [test "$have_MICROHTTPD" = yes])
])

# GEMMD_PYTHON(MODULES, MISSING)
# Sets PYTHON. First comes the environment that `quickstart check` makes in the build folder, then
# the system's interpreter, because it is the one that packages extend.
AC_DEFUN([GEMMD_PYTHON], [
AC_ARG_VAR([PYTHON], [Python 3 interpreter that runs the tests])
AC_PATH_PROG([PYTHON], [python3], [python3],
             [$PWD/python/bin$PATH_SEPARATOR/usr/bin$PATH_SEPARATOR$PATH])
for module in $1; do
    AC_MSG_CHECKING([for Python module $module])
    AS_IF(["$PYTHON" -c "import $module" 2>&AS_MESSAGE_LOG_FD],
          [AC_MSG_RESULT([yes])],
          [AC_MSG_RESULT([no]); $2="${$2} python3-$module"])
done
])

# GEMMD_YES_UNLESS(PACKAGES)
# Text for the summary: "yes", or the packages to install.
AC_DEFUN([GEMMD_YES_UNLESS], [`test -z "$1" && echo yes || echo "need$1"`])
