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
    [AS_HELP_STRING([--enable-sanitizers@<:@=thread|fuzzer@:>@],
        [build the C code with ASan and UBSan; or with TSan; or, with CC=clang, for libFuzzer])],
    [], [enable_sanitizers=no])
memory_sanitizers="-fsanitize=address,undefined,float-cast-overflow"
memory_sanitizers="$memory_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"
AS_CASE([$enable_sanitizers],
    [no], [],
    [yes], [SANITIZER_CFLAGS=$memory_sanitizers],
    [thread], [SANITIZER_CFLAGS=-fsanitize=thread],
    [fuzzer], [SANITIZER_CFLAGS="$memory_sanitizers -fsanitize=fuzzer-no-link"],
    [AC_MSG_ERROR([--enable-sanitizers takes thread or fuzzer, not $enable_sanitizers])])
AC_SUBST([SANITIZER_CFLAGS])
])
