libsupport_a_SOURCES += tests/support/support.c tests/support/support.h
