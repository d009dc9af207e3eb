AC_PREREQ([2.69])
AC_INIT([quantscope], [0.1.0])
AC_CONFIG_SRCDIR([include/quantscope/graph.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar])
AM_SILENT_RULES([yes])

: ${CFLAGS="-g -O3"}
AC_PROG_CC([gcc-16 gcc clang-22 clang])
complaint=$($SHELL "$srcdir/scripts/lib/check_compiler.sh" $CC) || AC_MSG_ERROR([$complaint])
AM_PROG_AR
AC_PROG_RANLIB
AC_C_BIGENDIAN([AC_MSG_ERROR([quantscope needs a little-endian machine])], [:])

AC_OPENMP
AS_IF([test "x$ac_cv_prog_c_openmp" = xunsupported],
      [AC_MSG_ERROR([the compiler must support OpenMP])])

AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c (protobuf-c's compiler) is missing])])

dnl Distributions disagree on the name of Lua's pkg-config file.
PKG_PROG_PKG_CONFIG
for lua in lua5.4 lua-5.4 lua; do
    PKG_CHECK_EXISTS([$lua >= 5.4 $lua < 5.5], [break])
done

dnl LAPACKE only wraps LAPACK. Linked directly, OpenBLAS is searched before whichever LAPACK
dnl the system has chosen for LAPACKE, so its routines are the ones that run.
CORE_MODULES="glib-2.0 >= 2.72 hdf5 >= 1.10 lapacke openblas jansson libprotobuf-c"
CORE_MODULES="$CORE_MODULES libzip libjpeg libpng liblzf libxxhash"
AC_SUBST([CORE_MODULES])
PKG_CHECK_MODULES([CORE], [$CORE_MODULES])
PKG_CHECK_MODULES([FRONT], [ncursesw $lua >= 5.4 $lua < 5.5])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check needs cmocka])])

AC_ARG_WITH([mpi],
    [AS_HELP_STRING([--without-mpi], [leave out running on many machines (default: use MPI if found)])],
    [], [with_mpi=check])
AS_IF([test "x$with_mpi" != xno], [
    for mpi in mpi-c ompi-c mpich; do
        PKG_CHECK_EXISTS([$mpi], [break])
    done
    PKG_CHECK_MODULES([MPI], [$mpi],
        [AC_DEFINE([HAVE_MPI], [1], [Define to run on the ranks of an MPI job.])],
        [AS_IF([test "x$with_mpi" = xyes], [AC_MSG_ERROR([no MPI library was found])])])
])

dnl Warnings in other people's headers are not ours to fix.
DEPENDENCY_CFLAGS=`echo " $CORE_CFLAGS $FRONT_CFLAGS $MPI_CFLAGS" | sed 's/ -I/ -isystem /g'`
AC_SUBST([DEPENDENCY_CFLAGS])

AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile packaging/quantscope.pc])
AC_OUTPUT
