#include "tui/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <term.h>

#include "tui/draw/text.h"
#include "tui/rescue.h"

constexpr int ESCAPE_MILLISECONDS = 25;
/* Terminfo has no name for reports of dragging, which every terminal with a mouse spells so. */
#define DRAG_ON "\033[?1002h"
#define MOUSE_OFF "\033[?1002l\033[?1000l\033[?1006l"

/* The 256-colour tones are of middle brightness, to be legible on black and on white. */
static const struct {
    short rich, basic; /* foregrounds; -1 is the terminal's own */
    attr_t attributes, without_colour;
} palette[QS_STYLE_COUNT] = {
    [QS_PLAIN] = {-1, -1, A_NORMAL, A_NORMAL},
    [QS_FAINT] = {244, -1, A_NORMAL, A_DIM},
    [QS_STRONG] = {-1, -1, A_BOLD, A_BOLD},
    [QS_ACCENT] = {32, COLOR_CYAN, A_BOLD, A_BOLD},
    [QS_DATA] = {67, COLOR_CYAN, A_NORMAL, A_NORMAL},
    [QS_OTHER] = {133, COLOR_MAGENTA, A_NORMAL, A_DIM},
    [QS_GOOD] = {35, COLOR_GREEN, A_NORMAL, A_NORMAL},
    [QS_POOR] = {172, COLOR_YELLOW, A_NORMAL, A_BOLD},
    [QS_BAD] = {167, COLOR_RED, A_BOLD, A_BOLD},
    [QS_SELECTED] = {231, -1, A_NORMAL, A_REVERSE},
};
constexpr int SELECTED_BACKGROUND = 24;

static const struct {
    wint_t code;
    int key;
} function_keys[] = {
    {KEY_UP, QS_KEY_UP},         {KEY_DOWN, QS_KEY_DOWN},
    {KEY_LEFT, QS_KEY_LEFT},     {KEY_RIGHT, QS_KEY_RIGHT},
    {KEY_PPAGE, QS_KEY_PAGE_UP}, {KEY_NPAGE, QS_KEY_PAGE_DOWN},
    {KEY_HOME, QS_KEY_HOME},     {KEY_END, QS_KEY_END},
    {KEY_DC, QS_KEY_DELETE},     {KEY_BACKSPACE, QS_KEY_BACKSPACE},
    {KEY_BTAB, QS_KEY_BACK_TAB}, {KEY_ENTER, QS_KEY_ENTER},
    {KEY_F(1), QS_KEY_F1},
};

static const int caught_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH, SIGTSTP, SIGCONT};

static struct {
    SCREEN *screen;
    struct termios shell_modes;
    bool has_mouse, gone;
    struct qs_event mouse[32]; /* still to be given out, from the last */
    size_t stacked;
    attr_t attributes[QS_STYLE_COUNT];
    short pairs[QS_STYLE_COUNT];
    struct sigaction previous[G_N_ELEMENTS(caught_signals)];
} terminal;

/* A signal may land on any thread; its number goes through this pipe to the screen's. It is never
 * closed, since a handler could still be running. */
static int signal_pipe[2] = {-1, -1};

static void on_signal(int number)
{
    int saved = errno;
    unsigned char byte = (unsigned char)number;

    /* If the pipe is full, the screen has signals enough to wake it. */
    G_GNUC_UNUSED ssize_t written = write(signal_pipe[1], &byte, 1);

    errno = saved;
}

static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    for (size_t i = 0; i < G_N_ELEMENTS(caught_signals); i++)
        sigaction(caught_signals[i], &action, &terminal.previous[i]);
}

static void release_signals(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(caught_signals); i++)
        sigaction(caught_signals[i], &terminal.previous[i], nullptr);
}

static void choose_colours(void)
{
    const char *no_colour = g_getenv("NO_COLOR");
    bool coloured = !(no_colour && *no_colour) && has_colors() && start_color() == OK &&
                    use_default_colors() == OK;

    for (int style = 0; style < QS_STYLE_COUNT; style++) {
        short colour = (short)(COLORS == 256 ? palette[style].rich : palette[style].basic);

        terminal.attributes[style] = palette[style].without_colour;
        terminal.pairs[style] = 0;
        if (!coloured || colour < 0)
            continue;
        init_pair((short)style, colour, style == QS_SELECTED ? SELECTED_BACKGROUND : -1);
        terminal.attributes[style] = palette[style].attributes;
        terminal.pairs[style] = (short)style;
    }
}

static const char *capability(const char *name)
{
    const char *value = tigetstr(name);

    return value ? value : "";
}

static bool can_address_cursor(void)
{
    int problem;

    if (setupterm(nullptr, STDOUT_FILENO, &problem) != OK)
        return false;
    bool can = *capability("cup");

    del_curterm(cur_term);
    return can;
}

static void send_mouse_mode(const char *sequence)
{
    if (terminal.has_mouse) {
        (void)fputs(sequence, stdout);
        (void)fflush(stdout);
    }
}

static void enter_screen(void)
{
    g_autofree char *leave =
        g_strconcat(terminal.has_mouse ? MOUSE_OFF : "", capability("sgr0"), capability("cnorm"),
                    capability("rmkx"), capability("rmcup"), nullptr);

    qs_rescue_arm(&terminal.shell_modes, leave);
    refresh();
    send_mouse_mode(DRAG_ON);
}

static void leave_screen(void)
{
    send_mouse_mode(MOUSE_OFF);
    endwin();
    qs_rescue_disarm();
}

int qs_terminal_open(struct qs_error *err)
{
    if (!isatty(STDOUT_FILENO) || tcgetattr(STDIN_FILENO, &terminal.shell_modes) < 0)
        return qs_error_set(err, "the workbench needs a terminal; "
                                 "'quantscope quantize' does the same job without one");
    if (signal_pipe[0] < 0 && pipe2(signal_pipe, O_NONBLOCK | O_CLOEXEC) < 0)
        return qs_error_set(err, "cannot make a pipe: %s", g_strerror(errno));
    if (!can_address_cursor())
        return qs_error_set(err, "cannot draw on a terminal of type '%s'; try TERM=xterm-256color",
                            g_getenv("TERM") ? g_getenv("TERM") : "");
    /* Curses leaves alone the signals that already have a handler. */
    catch_signals();
    terminal.screen = newterm(nullptr, stdout, stdin);
    if (!terminal.screen) {
        release_signals();
        return qs_error_set(err, "cannot set up the terminal");
    }
    raw();
    noecho();
    nonl();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_MILLISECONDS);
    typeahead(-1);
    mouseinterval(0);
    terminal.has_mouse = mousemask(ALL_MOUSE_EVENTS | REPORT_MOUSE_POSITION, nullptr) != 0;
    choose_colours();
    enter_screen();
    return 0;
}

void qs_terminal_close(void)
{
    leave_screen();
    delscreen(terminal.screen);
    release_signals();
}

bool qs_terminal_has_utf8(void)
{
    return g_str_equal(nl_langinfo(CODESET), "UTF-8");
}

void qs_terminal_size(int *width, int *height)
{
    getmaxyx(stdscr, *height, *width);
}

static void show_cell(struct qs_cell cell, int x, int y)
{
    wchar_t characters[] = {(wchar_t)cell.glyph, (wchar_t)cell.accent, 0};
    int width = qs_glyph_width(cell.glyph), copies = 1;
    cchar_t styled;

    /* The C library may know another version of Unicode, and curses goes by that. */
    if (wcwidth(characters[0]) != width) {
        characters[0] = '?';
        copies = width;
    }
    if (wcwidth(characters[1]) != 0)
        characters[1] = 0;
    setcchar(&styled, characters, terminal.attributes[cell.style], terminal.pairs[cell.style],
             nullptr);
    for (int i = 0; i < copies; i++)
        mvadd_wch(y, x + i, &styled);
}

void qs_terminal_show(const struct qs_canvas *canvas)
{
    erase();
    for (int y = 0; y < canvas->height; y++) {
        for (int x = 0; x < canvas->width; x++) {
            struct qs_cell cell = qs_canvas_get(canvas, x, y);

            if (cell.glyph && (cell.glyph != ' ' || cell.accent || cell.style == QS_SELECTED))
                show_cell(cell, x, y);
        }
    }
    curs_set(canvas->caret_x >= 0);
    move(MAX(canvas->caret_y, 0), MAX(canvas->caret_x, 0));
    refresh();
}

void qs_terminal_wait(int other_fd, int milliseconds)
{
    struct pollfd sources[] = {
        {STDIN_FILENO, POLLIN, 0}, {signal_pipe[0], POLLIN, 0}, {other_fd, POLLIN, 0}};

    if (poll(sources, G_N_ELEMENTS(sources), milliseconds) > 0)
        terminal.gone = sources[0].revents & (POLLHUP | POLLERR | POLLNVAL);
}

static int redraw(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, true);
    return QS_KEY_REDRAW;
}

static int suspend(void)
{
    struct sigaction stop = {.sa_handler = SIG_DFL}, ours;

    leave_screen();
    sigaction(SIGTSTP, &stop, &ours);
    /* The whole group, as the terminal would: a script that started us must stop too. */
    kill(0, SIGTSTP);
    sigaction(SIGTSTP, &ours, nullptr);
    enter_screen();
    return redraw();
}

static void stack_mouse(const MEVENT *mouse, mmask_t states, int key)
{
    if ((mouse->bstate & states) && terminal.stacked < G_N_ELEMENTS(terminal.mouse))
        terminal.mouse[terminal.stacked++] =
            (struct qs_event){.key = key, .x = mouse->x, .y = mouse->y};
}

/* Reports that arrive together, as those of a tap do, count as one key. Curses gives the last of
 * them first, and may have joined a press and a release into a click. */
static struct qs_event read_mouse(void)
{
    const mmask_t clicks = BUTTON1_CLICKED | BUTTON1_DOUBLE_CLICKED | BUTTON1_TRIPLE_CLICKED;
    MEVENT mouse;

    while (getmouse(&mouse) == OK) {
        stack_mouse(&mouse, BUTTON1_RELEASED | clicks, QS_KEY_RELEASE);
        stack_mouse(&mouse, BUTTON1_PRESSED | clicks, QS_KEY_PRESS);
        stack_mouse(&mouse, REPORT_MOUSE_POSITION, QS_KEY_DRAG);
        stack_mouse(&mouse, BUTTON4_PRESSED, QS_KEY_UP);
        stack_mouse(&mouse, BUTTON5_PRESSED, QS_KEY_DOWN);
    }
    return (struct qs_event){.key = QS_KEY_REDRAW};
}

static int function_key(wint_t code)
{
    for (size_t i = 0; i < G_N_ELEMENTS(function_keys); i++) {
        if (function_keys[i].code == code)
            return function_keys[i].key;
    }
    return QS_KEY_REDRAW;
}

static int character_key(wint_t code)
{
    switch (code) {
    case QS_CONTROL('z'):
        return suspend();
    case QS_CONTROL('l'):
    case 0:
        return redraw();
    case '\n':
        return QS_KEY_ENTER;
    case '\b':
        return QS_KEY_BACKSPACE;
    default:
        return (int)code;
    }
}

static int signal_key(int number)
{
    if (number == SIGTSTP)
        return suspend();
    return number == SIGWINCH || number == SIGCONT ? redraw() : QS_KEY_TERMINATE;
}

struct qs_event qs_terminal_read(void)
{
    unsigned char number;
    wint_t code;

    if (terminal.gone)
        return (struct qs_event){.key = QS_KEY_TERMINATE, .signal = SIGHUP};
    if (terminal.stacked > 0)
        return terminal.mouse[--terminal.stacked];
    if (read(signal_pipe[0], &number, 1) == 1)
        return (struct qs_event){.key = signal_key(number), .signal = number};
    switch (get_wch(&code)) {
    case OK:
        return (struct qs_event){.key = character_key(code)};
    case KEY_CODE_YES:
        return code == KEY_MOUSE ? read_mouse() : (struct qs_event){.key = function_key(code)};
    default:
        return (struct qs_event){.key = QS_KEY_NONE};
    }
}
