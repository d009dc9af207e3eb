bin_PROGRAMS += quantscope
quantscope_LDADD = $(PRODUCT_LIBS)
# The sources as seen from the build folder, where an uninstalled program looks for the demo.
AM_CPPFLAGS += -DQS_SOURCE_DIR='"$(srcdir)"'
quantscope_SOURCES = \
	src/cli/arguments.c \
	src/cli/blas.c \
	src/cli/cli.h \
	src/cli/help.c \
	src/cli/main.c \
	src/cli/outputs.c \
	src/cli/quantize.c \
	src/cli/subcommands.c \
	src/cli/tables.c \
	src/cli/terminal.c \
	src/cli/workbench.c

dist_check_SCRIPTS += \
	tests/cli/test_commands.sh tests/cli/test_keeping.sh tests/cli/test_manual.sh
