/* What the user or the system did. */
#pragma once

#define QS_CONTROL(letter) ((letter) - 'a' + 1)

/* A key is a Unicode character or one of these. */
enum qs_key {
    QS_KEY_NONE = 0,
    QS_KEY_TAB = '\t',
    QS_KEY_ENTER = '\r',
    QS_KEY_ESCAPE = 0x1b,
    QS_KEY_BACKSPACE = 0x7f,
    QS_KEY_UP = 0x110000,
    QS_KEY_DOWN,
    QS_KEY_LEFT,
    QS_KEY_RIGHT,
    QS_KEY_PAGE_UP,
    QS_KEY_PAGE_DOWN,
    QS_KEY_HOME,
    QS_KEY_END,
    QS_KEY_DELETE,
    QS_KEY_BACK_TAB,
    QS_KEY_F1,
    /* The mouse. */
    QS_KEY_PRESS,
    QS_KEY_DRAG,
    QS_KEY_RELEASE,
    /* What a click on a hotspot can stand for, besides an ordinary key. */
    QS_KEY_PICK_ROW,
    QS_KEY_PICK_PLACE, /* along the width of a chart; it can be dragged */
    /* The terminal has a new size, or is back after a suspension. */
    QS_KEY_REDRAW,
    /* A signal asks the program to end, or the terminal is gone. */
    QS_KEY_TERMINATE,
};

struct qs_event {
    int key;
    int x, y;   /* of the mouse */
    int signal; /* for QS_KEY_TERMINATE */
};
