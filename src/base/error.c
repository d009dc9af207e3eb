#include "quantscope/error.h"

#include <stdarg.h>
#include <stdio.h>

/* A message that is cut short may end within a character. */
static void store(struct qs_error *err, const char *text)
{
    const char *end = nullptr;

    g_strlcpy(err->message, text, sizeof err->message);
    while (!g_utf8_validate(err->message, -1, &end))
        err->message[end - err->message] = '?';
}

int qs_error_set(struct qs_error *err, const char *format, ...)
{
    char text[sizeof err->message];
    va_list args;

    va_start(args, format);
    g_vsnprintf(text, sizeof text, format, args);
    va_end(args);
    err->cancelled = false;
    store(err, text);
    return -1;
}

int qs_error_prefix(struct qs_error *err, const char *format, ...)
{
    char context[sizeof err->message / 2];
    va_list args;

    if (err->cancelled)
        return -1;
    va_start(args, format);
    g_vsnprintf(context, sizeof context, format, args);
    va_end(args);
    return qs_error_set(err, "%s: %s", context, err->message);
}

int qs_error_cancel(struct qs_error *err)
{
    qs_error_set(err, "cancelled");
    err->cancelled = true;
    return -1;
}
