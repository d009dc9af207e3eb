libsupport_a_SOURCES += tests/support/support.c tests/support/support.h
libsupport_a_SOURCES += tests/support/network.c tests/support/network.h
EXTRA_DIST += tests/support/cases.sh
