AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(builddir)/src -I$(srcdir)/tests \
	-D_GNU_SOURCE -DQS_DATA_DIR='"$(pkgdatadir)"' $(DEPENDENCY_CFLAGS) $(CMOCKA_CFLAGS)
# Loops vectorise only if they need not set errno or trap; NaN and infinity keep their meaning.
AM_CFLAGS = -std=c23 -Wall -Wextra $(OPENMP_CFLAGS) -pthread \
	-fno-math-errno -fno-trapping-math -ffp-contract=fast
ARFLAGS = cr

# The library has no curses, no Lua and no printing; the front ends have all three.
lib_LIBRARIES = libquantscope.a
libquantscope_a_SOURCES =
nodist_libquantscope_a_SOURCES =
noinst_LIBRARIES = libfront.a
libfront_a_SOURCES =
check_LIBRARIES = libsupport.a
libsupport_a_SOURCES =
LIBRARY_LIBS = libquantscope.a $(CORE_LIBS) $(MPI_LIBS) -lm
PRODUCT_LIBS = libfront.a $(LIBRARY_LIBS) $(FRONT_LIBS)

pkginclude_HEADERS =
bin_PROGRAMS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE README.md docs

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/LICENSE $(srcdir)/docs/*.md '$(DESTDIR)$(docdir)'
uninstall-local:
	for page in $(srcdir)/LICENSE $(srcdir)/docs/*.md; do \
		rm -f '$(DESTDIR)$(docdir)'/"$${page##*/}"; \
	done

# A C test is one line in its folder's local.mk: tests/x/test_y is built from tests/x/test_y.c.
check_PROGRAMS =
LDADD = libsupport.a $(PRODUCT_LIBS) $(CMOCKA_LIBS)
dist_check_SCRIPTS =
TESTS = $(check_PROGRAMS) $(dist_check_SCRIPTS)
AM_TESTS_ENVIRONMENT = export QS_SOURCE='$(abs_srcdir)' QS_BINARY='$(abs_builddir)/quantscope' \
	QS_CC='$(CC)';

include src/base/local.mk
include src/cluster/local.mk
include src/formats/local.mk
include src/metrics/local.mk
include src/graph/local.mk
include src/ops/local.mk
include src/ops/linear/local.mk
include src/ops/backward/local.mk
include src/exec/local.mk
include src/rewrite/local.mk
include src/quant/local.mk
include src/train/local.mk
include src/analysis/local.mk
include src/io/local.mk
include src/io/onnx/local.mk
include src/experiment/local.mk
include src/lua/local.mk
include src/tui/local.mk
include src/cli/local.mk
include data/local.mk
include packaging/local.mk
include scripts/local.mk
include tests/support/local.mk
include tests/fuzz/local.mk
