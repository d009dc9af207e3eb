# The manual page and the annotations are made from the program's own tables, so they cannot drift.
man1_MANS = packaging/quantscope.1
packaging/quantscope.1: quantscope$(EXEEXT) $(srcdir)/packaging/manual.awk \
		$(srcdir)/packaging/quantscope.1.in
	$(AM_V_GEN)$(MKDIR_P) packaging && ./quantscope --help >$@.help && \
	$(AWK) -v version='$(VERSION)' -v data='$(pkgdatadir)' -v docs='$(docdir)' \
		-f $(srcdir)/packaging/manual.awk $@.help $(srcdir)/packaging/quantscope.1.in >$@.new && \
	rm $@.help && mv $@.new $@

noinst_PROGRAMS = packaging/annotate
packaging_annotate_LDADD = $(LIBRARY_LIBS)
annotationsdir = $(pkgdatadir)/annotations
annotations_DATA = packaging/quantscope.lua
packaging/quantscope.lua: packaging/annotate$(EXEEXT) $(srcdir)/packaging/module.lua
	$(AM_V_GEN){ cat $(srcdir)/packaging/module.lua && packaging/annotate; } >$@.new && mv $@.new $@

completionsdir = $(datadir)/bash-completion/completions
dist_completions_DATA = packaging/completions/quantscope

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = packaging/quantscope.pc

CLEANFILES += packaging/quantscope.1 packaging/quantscope.lua
EXTRA_DIST += packaging/manual.awk packaging/module.lua packaging/quantscope.1.in \
	tests/packaging/use_library.c
dist_check_SCRIPTS += tests/packaging/test_generated.sh tests/packaging/test_scripts.sh

installcheck-local:
	$(srcdir)/tests/packaging/installed.sh '$(DESTDIR)$(prefix)'
EXTRA_DIST += tests/packaging/installed.sh
