pkginclude_HEADERS += \
	include/quantscope/command.h \
	include/quantscope/experiment.h \
	include/quantscope/worker.h

libquantscope_a_SOURCES += \
	src/experiment/analysis_commands.c \
	src/experiment/analysis_json.c \
	src/experiment/analysis_json.h \
	src/experiment/command.c \
	src/experiment/data.c \
	src/experiment/decisions.c \
	src/experiment/describe.c \
	src/experiment/describe.h \
	src/experiment/difference.c \
	src/experiment/edit_commands.c \
	src/experiment/experiment.c \
	src/experiment/file_commands.c \
	src/experiment/file_jobs.c \
	src/experiment/formats.c \
	src/experiment/formats.h \
	src/experiment/frame.c \
	src/experiment/frame.h \
	src/experiment/html.c \
	src/experiment/lua_text.c \
	src/experiment/lua_text.h \
	src/experiment/options.c \
	src/experiment/pace.h \
	src/experiment/plot.c \
	src/experiment/plot.h \
	src/experiment/policy.c \
	src/experiment/query_commands.c \
	src/experiment/recovery.c \
	src/experiment/score.c \
	src/experiment/session.c \
	src/experiment/shared.c \
	src/experiment/shared.h \
	src/experiment/state.h \
	src/experiment/train_commands.c \
	src/experiment/values.c \
	src/experiment/values.h \
	src/experiment/views.c \
	src/experiment/views.h \
	src/experiment/work_commands.c \
	src/experiment/worker.c

check_PROGRAMS += \
	tests/experiment/test_worker
