#include "base/suggest.h"

#include <stdint.h>
#include <string.h>

constexpr int LONGEST_WORD = 127;
constexpr int MOST_LISTED = 8;

size_t qs_edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, LONGEST_WORD);
    size_t b_length = strnlen(b, LONGEST_WORD);
    size_t row[LONGEST_WORD + 1];

    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];

        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t changed = diagonal + (a[i - 1] != b[j - 1]);

            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_length];
}

int qs_name_find(const char *word, const char *(*name)(size_t index), const char *what,
                 struct qs_error *err)
{
    g_autoptr(GString) all = g_string_new(nullptr);
    const char *nearest = "";
    size_t least = SIZE_MAX;
    size_t count = 0;

    for (; name(count); count++)
        if (strcmp(word, name(count)) == 0)
            return (int)count;
    for (size_t i = 0; i < count; i++) {
        size_t distance = qs_edit_distance(word, name(i));

        if (distance < least) {
            least = distance;
            nearest = name(i);
        }
        if (count <= MOST_LISTED)
            g_string_append_printf(all, "%s%s", i ? ", " : " The choices are ", name(i));
    }
    return qs_error_set(err, "unknown %s '%s'; did you mean '%s'?%s", what, word, nearest,
                        all->str);
}
