libfront_a_SOURCES += \
	src/lua/callbacks.c \
	src/lua/console.c \
	src/lua/convert.c \
	src/lua/convert.h \
	src/lua/language.h \
	src/lua/module.c \
	src/lua/policy.c \
	src/lua/policy.h \
	src/lua/runtime.c \
	src/lua/runtime.h \
	src/lua/sandbox.c

policiesdir = $(pkgdatadir)/policies
dist_policies_DATA = \
	scripts/policies/outliers.lua \
	scripts/policies/paddle.lua \
	scripts/policies/rules.lua \
	scripts/policies/w4a8.lua
examplesdir = $(pkgdatadir)/examples
dist_examples_DATA = \
	scripts/examples/calibrators.lua \
	scripts/examples/likelihood.lua \
	scripts/examples/repair.lua \
	scripts/examples/sweep.lua
