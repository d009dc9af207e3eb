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
