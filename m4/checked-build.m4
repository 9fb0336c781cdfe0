# GEMMD_CHECKED_BUILD
# --enable-werror and --enable-sanitizers. Their flags stay out of CFLAGS, so they do not disturb
# configure's own probes.
AC_DEFUN([GEMMD_CHECKED_BUILD], [
AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])],
    [], [enable_werror=no])
AS_IF([test "$enable_werror" = yes], [
    WERROR_CFLAGS=-Werror
    WERROR_NVCCFLAGS="-Werror all-warnings -Xcompiler -Werror"
])
AC_SUBST([WERROR_CFLAGS])
AC_SUBST([WERROR_NVCCFLAGS])

AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers], [build the C code with ASan and UBSan])],
    [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [
    SANITIZER_CFLAGS="-fsanitize=address,undefined,float-cast-overflow"
    SANITIZER_CFLAGS="$SANITIZER_CFLAGS -fno-sanitize-recover=all -fno-omit-frame-pointer"
])
AC_SUBST([SANITIZER_CFLAGS])
])
