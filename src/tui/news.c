/* What the status line has to tell: messages, changes to the plan and their outcome. */
#include <math.h>

#include "tui/result.h"
#include "tui/screen.h"

constexpr gint64 NOTE_MICROSECONDS = (gint64)5 * G_USEC_PER_SEC;
constexpr int MAX_NOTE_BYTES = 8192;

/* Messages gather until the next key, except that a passing remark gives way to the next. */
static void add_to_note(struct qs_screen *screen, enum qs_severity severity, const char *text)
{
    struct qs_note *note = &screen->note;

    if (note->expires || note->text->len > MAX_NOTE_BYTES)
        g_string_truncate(note->text, 0);
    if (note->text->len > 0)
        g_string_append_c(note->text, '\n');
    note->severity = note->text->len > 0 ? MAX(note->severity, severity) : severity;
    note->expires =
        note->severity == QS_NOTE && !note->awaited ? screen->now + NOTE_MICROSECONDS : 0;
    g_string_append(note->text, text);
}

void qs_screen_say(struct qs_screen *screen, enum qs_severity severity, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    add_to_note(screen, severity, text);
}

static void take_messages(struct qs_screen *screen)
{
    struct qs_note *note = &screen->note;

    if (note->expires && screen->now >= note->expires) {
        g_string_truncate(note->text, 0);
        note->expires = 0;
    }
    for (size_t i = 0; i < screen->frame->message_count; i++) {
        const struct qs_message *message = screen->frame->messages[i];

        if (message->serial > note->serial) {
            note->serial = message->serial;
            add_to_note(screen, message->severity, message->text);
        }
    }
}

static void take_outcome(struct qs_screen *screen)
{
    const struct qs_metrics *metrics = screen->frame->metrics;

    if (metrics && metrics->output.known && isfinite(metrics->output.sqnr_db) &&
        metrics->output.sqnr_db != screen->latest.sqnr_db) {
        /* A passing remark must not hide what the last change did. */
        if (screen->note.expires)
            g_string_truncate(screen->note.text, 0);
        screen->earlier = screen->latest;
        screen->latest =
            (struct qs_screen_outcome){metrics->output.sqnr_db, metrics->values[QS_AGREEMENT]};
    }
}

static int first_difference(const struct qs_settings *a, const struct qs_settings *b)
{
    for (int setting = 0; setting < QS_SETTING_COUNT; setting++) {
        if (a->value[setting] != b->value[setting])
            return setting;
    }
    return -1;
}

/* Not every setting has a column, and an undo or a policy may change layers that are out of sight.
 */
static void take_edit(struct qs_screen *screen, const struct qs_frame *old)
{
    const struct qs_row *rows = screen->frame->rows;
    size_t count = 0, row = 0;

    for (size_t i = old->row_count; i-- > 0;) {
        if (first_difference(&old->rows[i].settings, &rows[i].settings) >= 0) {
            count++;
            row = i;
        }
    }
    if (count == 0)
        return;
    int setting = first_difference(&old->rows[row].settings, &rows[row].settings);
    g_autofree char *before = qs_setting_text(&old->rows[row].settings, setting);
    g_autofree char *after = qs_setting_text(&rows[row].settings, setting);
    g_autofree char *where =
        count == 1 ? qs_text_shorten(rows[row].name, 30) : g_strdup_printf("%zu layers", count);

    if (screen->note.awaited)
        return;
    /* An error in a policy is over once its corrected file has changed the plan. */
    if (screen->note.severity == QS_FAILURE)
        g_string_truncate(screen->note.text, 0);
    qs_screen_say(screen, QS_NOTE, "%s: %s %s → %s%s", where, qs_setting_table[setting].name,
                  before, after, count > 1 ? " in the first" : "");
}

void qs_screen_take_news(struct qs_screen *screen, const struct qs_frame *old)
{
    if (screen->frame != old)
        take_edit(screen, old);
    take_outcome(screen);
    take_messages(screen);
}
