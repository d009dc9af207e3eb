libfront_a_SOURCES += \
	src/tui/chrome.c src/tui/chrome.h \
	src/tui/commands.c src/tui/commands.h \
	src/tui/complete.c \
	src/tui/draw/canvas.c src/tui/draw/canvas.h \
	src/tui/draw/chart.c src/tui/draw/chart.h \
	src/tui/draw/figure.c src/tui/draw/figure.h \
	src/tui/draw/plot.c \
	src/tui/draw/table.c src/tui/draw/table.h \
	src/tui/draw/text.c src/tui/draw/text.h \
	src/tui/editor.c src/tui/editor.h \
	src/tui/event.h \
	src/tui/hints.c \
	src/tui/keys.c src/tui/keys.h \
	src/tui/news.c \
	src/tui/prompt.c src/tui/prompt.h \
	src/tui/rescue.c src/tui/rescue.h \
	src/tui/result.c src/tui/result.h \
	src/tui/screen.c src/tui/screen.h \
	src/tui/selection.c src/tui/selection.h \
	src/tui/status.c \
	src/tui/terminal.c src/tui/terminal.h \
	src/tui/preview.c src/tui/preview.h \
	src/tui/tui.c src/tui/tui.h \
	src/tui/view.c src/tui/view.h \
	src/tui/views/channels.c \
	src/tui/views/compare.c \
	src/tui/views/fit.c \
	src/tui/views/histograms.c \
	src/tui/views/input.c \
	src/tui/views/layers.c \
	src/tui/views/loss.c \
	src/tui/views/pages.c \
	src/tui/views/panels.c src/tui/views/panels.h \
	src/tui/views/range.c \
	src/tui/views/search.c \
	src/tui/views/settings.c \
	src/tui/views/train.c \
	src/tui/views/where.c \
	src/tui/views/why.c

check_PROGRAMS += tests/tui/test_draw tests/tui/test_keys tests/tui/test_views
dist_check_SCRIPTS += tests/tui/terminal.sh
