#include <math.h>
#include <string.h>

#include "base/suggest.h"
#include "experiment/state.h"

constexpr int MOST_THREADS = 1024;

/* Gives the value in the form in which it is kept. */
typedef json_t *option_parser(const json_t *value, struct qs_error *err);

static json_t *parse_path(const json_t *value, struct qs_error *err)
{
    return json_string_length(value) ? json_deep_copy(value) : qs_json_refuse(value, "a path", err);
}

static json_t *parse_flag(const json_t *value, struct qs_error *err)
{
    g_autoptr(json_t) flag = qs_json_interpret(value);

    return json_is_boolean(flag) ? json_incref(flag) : qs_json_refuse(value, "true or false", err);
}

static json_t *parse_target(const json_t *value, struct qs_error *err)
{
    g_autofree char *name = qs_json_plain(value);

    return qs_target_find(name, err) ? json_string(name) : nullptr;
}

static json_t *parse_whole(const json_t *value, json_int_t lowest, json_int_t highest,
                           const char *wanted, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);
    gint64 whole;

    if (!g_ascii_string_to_signed(text, 10, lowest, highest, &whole, nullptr))
        return qs_json_refuse(value, wanted, err);
    return json_integer(whole);
}

static json_t *parse_samples(const json_t *value, struct qs_error *err)
{
    if (g_strcmp0(json_string_value(value), "all") == 0)
        return json_string("all");
    return parse_whole(value, 1, INT64_MAX, "a positive whole number or 'all'", err);
}

static json_t *parse_threads(const json_t *value, struct qs_error *err)
{
    return parse_whole(value, 1, MOST_THREADS, "a whole number from 1 to 1024", err);
}

static json_t *parse_count(const json_t *value, struct qs_error *err)
{
    return parse_whole(value, 0, INT64_MAX, "a whole number from 0", err);
}

static json_t *parse_bytes(const json_t *value, struct qs_error *err)
{
    size_t bytes;

    return qs_bytes_parse(value, &bytes, err) < 0 ? nullptr : qs_json_size(bytes);
}

/* "0.5" or "1/255"; NaN if it is neither. */
static double fraction_of(const char *text)
{
    char *end;
    double value = g_ascii_strtod(text, &end);

    if (end != text && *end == '/') {
        text = end + 1;
        value /= g_ascii_strtod(text, &end);
    }
    return end != text && !end[strspn(end, " ")] && isfinite(value) ? value : NAN;
}

static json_t *parse_scale(const json_t *value, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);
    double scale = fraction_of(text);

    if (isnan(scale) || scale == 0)
        return qs_json_refuse(value, "a number or a fraction such as 1/255, other than 0", err);
    return json_real(scale);
}

static json_t *parse_channels(const json_t *value, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);
    g_auto(GStrv) parts = g_strsplit(g_strdelimit(text, "[]", ' '), ",", -1);
    g_autoptr(json_t) numbers = json_array();
    size_t count = g_strv_length(parts);

    for (size_t i = 0; i < count; i++)
        json_array_append_new(numbers, json_real(fraction_of(parts[i])));
    if (count == 0 || count > QS_MAX_CHANNEL_VALUES || json_array_size(numbers) != count)
        return qs_json_refuse(value, "one number, or one for each channel such as 0.5,0.4,0.3",
                              err);
    return g_steal_pointer(&numbers);
}

static json_t *parse_deviations(const json_t *value, struct qs_error *err)
{
    g_autoptr(json_t) numbers = parse_channels(value, err);

    for (size_t i = 0; i < json_array_size(numbers); i++)
        if (json_number_value(json_array_get(numbers, i)) <= 0)
            return qs_json_refuse(value, "numbers above 0", err);
    return g_steal_pointer(&numbers);
}

static json_t *parse_image_size(const json_t *value, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);
    struct qs_image_size size;

    return qs_image_size_parse(text, &size, err) < 0 ? nullptr : json_string(text);
}

/* The options that are no layer setting. */
static const struct {
    const char *name, *placeholder;
    enum qs_scope scope;
    option_parser *parse;
    const char *help;
} table[] = {
    {"target", "NAME", QS_SCOPE_PLAN, parse_target,
     "onnxruntime (default) or tensorrt: where quantizers sit and which grids are allowed"},
    {"seed", "N", QS_SCOPE_PLAN, parse_count, "Seed of all random choices (default 0)"},
    {"samples", "N", QS_SCOPE_DATA, parse_samples,
     "Calibrate on N samples, one seeded draw from each of N parts, or on all (default 1024)"},
    {"validation", "N", QS_SCOPE_DATA, parse_count,
     "Keep N samples out of every fit, to judge it by (default: about an eighth)"},
    {"eval", "DATA", QS_SCOPE_DATA, parse_path, "Held-out data for the final metrics"},
    {"eval_samples", "N", QS_SCOPE_DATA, parse_samples,
     "Measure on N of the held-out samples (default all)"},
    {"scale", "S", QS_SCOPE_DATA, parse_scale,
     "The model sees (x*S - mean)/std; S may be a fraction such as 1/255"},
    {"mean", "A,B,C", QS_SCOPE_DATA, parse_channels, "One value, or one for each channel"},
    {"std", "A,B,C", QS_SCOPE_DATA, parse_deviations, "One value, or one for each channel"},
    {"resize", "SIZE", QS_SCOPE_DATA, parse_image_size,
     "Scale images to a short side of SIZE, or to HEIGHTxWIDTH"},
    {"crop", "SIZE", QS_SCOPE_DATA, parse_image_size,
     "Cut a square of SIZE, or HEIGHTxWIDTH, from the centre of images"},
    {"policy", "FILE.lua", QS_SCOPE_RUN, parse_path, "Per-layer settings, over the options"},
    {"metric", "FILE.lua", QS_SCOPE_RUN, parse_path, "A metric of your own, as a Lua function"},
    {"no_metrics", nullptr, QS_SCOPE_RUN, parse_flag, "Skip passes that only fill the report"},
    {"threads", "N", QS_SCOPE_RUN, parse_threads, "Threads to compute on (default: all cores)"},
    {"memory", "SIZE", QS_SCOPE_RUN, parse_bytes,
     "Memory to stay within, such as 2GB (default: half of what is allowed)"},
};

static struct qs_option option_for_setting(enum qs_setting setting)
{
    static const char *const placeholders[] = {
        [QS_KIND_BOOLEAN] = nullptr, [QS_KIND_BITS] = "BITS",   [QS_KIND_INTEGER] = "N",
        [QS_KIND_REAL] = "X",        [QS_KIND_CHOICE] = "NAME",
    };
    const struct qs_setting_info *info = &qs_setting_table[setting];
    struct qs_option option = {info->name, placeholders[info->kind], info->help, QS_SCOPE_PLAN,
                               (int)setting};

    if (setting == QS_WEIGHT_BITS)
        option.name = "weights";
    if (setting == QS_ACTIVATION_BITS)
        option.name = "activations";
    return option;
}

bool qs_option_at(size_t index, struct qs_option *option)
{
    if (index < QS_SETTING_COUNT) {
        *option = option_for_setting((enum qs_setting)index);
        return true;
    }
    index -= QS_SETTING_COUNT;
    if (index >= G_N_ELEMENTS(table))
        return false;
    *option = (struct qs_option){table[index].name, table[index].placeholder, table[index].help,
                                 table[index].scope, -1};
    return true;
}

static const char *option_name(size_t index)
{
    struct qs_option option;

    return qs_option_at(index, &option) ? option.name : nullptr;
}

/* A setting also goes by its name in policies, under which it is kept. */
static int find_option(const char *name, struct qs_error *err)
{
    for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
        if (strcmp(name, qs_setting_table[setting].name) == 0)
            return setting;
    return qs_name_find(name, option_name, "option", err);
}

static int set_setting(json_t *options, enum qs_setting setting, const json_t *value,
                       struct qs_error *err)
{
    struct qs_settings settings = qs_settings_default();
    g_autoptr(json_t) meant = qs_json_interpret(value);

    if (qs_settings_set(&settings, setting, meant, QS_FROM_OPTION, err) < 0)
        return -1;
    return json_object_set_new(options, qs_setting_table[setting].name,
                               qs_settings_get(&settings, setting));
}

int qs_options_set(json_t *options, const char *name, const json_t *value, struct qs_error *err)
{
    int index = find_option(name, err);

    if (index < 0)
        return -1;
    if (index < QS_SETTING_COUNT)
        return set_setting(options, (enum qs_setting)index, value, err);
    json_t *parsed = table[index - QS_SETTING_COUNT].parse(value, err);
    if (!parsed)
        return qs_error_prefix(err, "%s", name);
    return json_object_set_new(options, name, parsed);
}

json_t *qs_options_in(const json_t *options, enum qs_scope scope)
{
    json_t *chosen = json_object();
    struct qs_option option;

    for (size_t i = 0; qs_option_at(i, &option); i++) {
        const char *key = option.setting < 0 ? option.name : qs_setting_table[i].name;

        if (option.scope == scope && json_object_get(options, key))
            json_object_set(chosen, key, json_object_get(options, key));
    }
    return chosen;
}

json_t *qs_options_checked(const json_t *given, enum qs_scope scope, const char *refusal,
                           struct qs_error *err)
{
    g_autoptr(json_t) all = json_object();

    qs_each_member (given, name, value)
        if (qs_options_set(all, name, value, err) < 0)
            return nullptr;
    g_autoptr(json_t) chosen = qs_options_in(all, scope);
    if (!refusal || json_object_size(chosen) == json_object_size(all))
        return g_steal_pointer(&chosen);
    qs_error_set(err, "%s", refusal);
    return nullptr;
}

static struct qs_channel_values channels_at(const json_t *options, const char *key)
{
    const json_t *list = json_object_get(options, key);
    struct qs_channel_values values = {.count = MIN(json_array_size(list), QS_MAX_CHANNEL_VALUES)};

    for (size_t i = 0; i < values.count; i++)
        values.value[i] = json_number_value(json_array_get(list, i));
    return values;
}

static struct qs_image_size image_size_at(const json_t *options, const char *key)
{
    struct qs_image_size size = {};
    struct qs_error checked_before;

    if (qs_text_at(options, key))
        (void)qs_image_size_parse(qs_text_at(options, key), &size, &checked_before);
    return size;
}

struct qs_data_options qs_options_for_data(const json_t *options, size_t default_samples)
{
    return (struct qs_data_options){
        .samples =
            json_object_get(options, "samples") ? qs_size_at(options, "samples") : default_samples,
        .scale = json_number_value(json_object_get(options, "scale")),
        .mean = channels_at(options, "mean"),
        .std = channels_at(options, "std"),
        .resize = image_size_at(options, "resize"),
        .crop = image_size_at(options, "crop"),
    };
}

static bool report_to_host(void *context, const struct qs_progress *progress)
{
    const struct qs_host *host = context;

    return !host->report || host->report(host->context, progress);
}

struct qs_job qs_options_job(const json_t *options, const struct qs_host *host)
{
    int threads = (int)qs_size_at(options, "threads");
    struct qs_job job = threads ? qs_job_with_threads(threads) : qs_job_default();

    if (qs_size_at(options, "memory"))
        job.memory = qs_size_at(options, "memory");
    job.no_metrics = qs_flag_at(options, "no_metrics");
    job.report = report_to_host;
    job.context = (void *)host;
    return job;
}
