libfront_a_SOURCES += src/lua/language.h
