#include "tui/draw/figure.h"

#include <math.h>

constexpr double POOR_DB = 15.0;
constexpr double BROKEN_DB = 8.0;

G_GNUC_PRINTF(2, 3) static struct qs_figure figure_of(double value, const char *format, ...)
{
    struct qs_figure figure = {""};
    va_list arguments;

    if (isnan(value))
        return figure;
    va_start(arguments, format);
    g_vsnprintf(figure.text, sizeof figure.text, format, arguments);
    va_end(arguments);
    return figure;
}

struct qs_figure qs_figure(double value)
{
    if (fabs(value) >= 999.5 && fabs(value) < 1e6)
        return figure_of(value, "%.0f", value);
    return figure_of(value, "%.3g", value == 0 ? 0 : value);
}

struct qs_figure qs_figure_error(double value)
{
    return value == 0 ? qs_figure(0) : figure_of(value, "%.1e", value);
}

struct qs_figure qs_figure_db(double decibels)
{
    if (decibels >= QS_MAX_DB)
        return (struct qs_figure){"exact"};
    return figure_of(decibels, "%.*f", decibels <= -99.95 ? 0 : 1, decibels);
}

struct qs_figure qs_figure_gain(double before_db, double after_db)
{
    double gain = before_db < QS_MAX_DB && after_db < QS_MAX_DB ? after_db - before_db : NAN;

    return figure_of(gain, "%+.1f", fabs(gain) < 0.05 ? 0 : gain);
}

struct qs_figure qs_figure_share(double share)
{
    double percent = 100 * share;

    if (percent > 0 && percent < 0.001)
        return (struct qs_figure){"<0.001%"};
    if (percent < 1)
        return figure_of(share, "%.*g%%", percent < 0.1 ? 1 : 2, percent);
    return figure_of(share, "%.*f%%", share == 1 ? 0 : 1, percent);
}

static struct qs_figure with_prefix(double value, const char *space, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t i = 0;

    for (; fabs(value) >= 999.5 && i + 1 < G_N_ELEMENTS(prefixes); i++)
        value /= 1000;
    return figure_of(value, "%.*f%s%s%s", i > 0 && fabs(value) < 99.95, value, space, prefixes[i],
                     unit);
}

struct qs_figure qs_figure_bytes(double bytes)
{
    return with_prefix(bytes, " ", "B");
}

struct qs_figure qs_figure_count(double count)
{
    return with_prefix(count, "", "");
}

struct qs_figure qs_figure_bits(int bits)
{
    return bits == QS_FLOAT_BITS ? (struct qs_figure){"fp"} : qs_figure(bits);
}

enum qs_style qs_style_of_db(double decibels)
{
    return decibels < BROKEN_DB ? QS_BAD : decibels < POOR_DB ? QS_POOR : QS_PLAIN;
}

enum qs_style qs_style_of_severity(enum qs_severity severity)
{
    return severity == QS_FAILURE ? QS_BAD : severity == QS_WARNING ? QS_POOR : QS_PLAIN;
}
