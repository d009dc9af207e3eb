pkginclude_HEADERS += include/quantscope/train.h

libquantscope_a_SOURCES += \
	src/train/distillation.c \
	src/train/loss.c \
	src/train/options.c \
	src/train/parameters.c \
	src/train/passes.c \
	src/train/ranges.c \
	src/train/ties.c \
	src/train/trainer.c src/train/trainer.h \
	src/train/update.c \
	src/train/vary.c

check_PROGRAMS += tests/train/test_train
