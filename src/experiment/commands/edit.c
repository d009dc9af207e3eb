/* Commands that change the plan. */
#include "experiment/commands/handlers.h"

constexpr int WIDEST_PACKED_BITS = 8;
constexpr int WIDE_BITS = 16;

/* Gives the settings to edit into one layer; `how` is the command's own. */
typedef json_t *layer_change(const struct qs_settings *now, const void *how);

static json_t *edit(struct qs_experiment *experiment, const json_t *arguments, layer_change *change,
                    const void *how, struct qs_error *err)
{
    const struct qs_quantized *quantized = experiment->quantized;
    g_autoptr(json_t) changes = json_object();

    qs_each_item (json_object_get(arguments, "layers"), i, number) {
        size_t layer = qs_layer_argument(number);
        json_t *settings = change(&quantized->plan->layers[layer], how);

        if (settings)
            json_object_set_new(changes, quantized->layers[layer].name, settings);
    }
    return qs_command_done(json_object_size(changes) ? qs_decisions_edit(experiment, changes, err)
                                                     : 0);
}

static json_t *as_given(const struct qs_settings *, const void *settings)
{
    return json_deep_copy(settings);
}

static json_t *edit_one_setting(struct qs_experiment *experiment, const json_t *arguments,
                                enum qs_setting setting, json_t *value, struct qs_error *err)
{
    g_autoptr(json_t) settings = json_pack("{so}", qs_setting_table[setting].name, value);

    return edit(experiment, arguments, as_given, settings, err);
}

/* The first of the chosen layers decides what a toggle does, so that they all end up alike. */
static const struct qs_settings *first_chosen(const struct qs_experiment *experiment,
                                              const json_t *arguments, struct qs_error *err)
{
    const json_t *number = json_array_get(json_object_get(arguments, "layers"), 0);

    if (!number)
        qs_error_set(err, "no layer is chosen");
    return number ? &experiment->quantized->plan->layers[qs_layer_argument(number)] : nullptr;
}

static json_t *set(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err)
{
    return edit(experiment, arguments, as_given, json_object_get(arguments, "settings"), err);
}

struct width_step {
    enum qs_setting setting;
    bool up;
};

/* Widths go 2, 3 ... 8, 16, float. nullptr at either end. */
static json_t *next_width(const struct qs_settings *now, const void *how)
{
    const struct width_step *step = how;
    const struct qs_setting_info *info = &qs_setting_table[step->setting];
    int bits = (int)now->value[step->setting];

    if (step->up ? bits == QS_FLOAT_BITS : bits <= info->lowest)
        return nullptr;
    if (step->up && bits >= WIDE_BITS)
        return json_pack("{ss}", info->name, "float");
    if (step->up)
        bits = bits >= WIDEST_PACKED_BITS ? WIDE_BITS : bits + 1;
    else
        bits = bits > WIDE_BITS ? WIDE_BITS : MIN(bits - 1, WIDEST_PACKED_BITS);
    return json_pack("{si}", info->name, bits);
}

static json_t *more_bits(struct qs_experiment *experiment, const json_t *arguments,
                         struct qs_error *err)
{
    return edit(experiment, arguments, next_width, &(struct width_step){QS_WEIGHT_BITS, true}, err);
}

static json_t *fewer_bits(struct qs_experiment *experiment, const json_t *arguments,
                          struct qs_error *err)
{
    return edit(experiment, arguments, next_width, &(struct width_step){QS_WEIGHT_BITS, false},
                err);
}

static json_t *more_activation_bits(struct qs_experiment *experiment, const json_t *arguments,
                                    struct qs_error *err)
{
    return edit(experiment, arguments, next_width, &(struct width_step){QS_ACTIVATION_BITS, true},
                err);
}

static json_t *fewer_activation_bits(struct qs_experiment *experiment, const json_t *arguments,
                                     struct qs_error *err)
{
    return edit(experiment, arguments, next_width, &(struct width_step){QS_ACTIVATION_BITS, false},
                err);
}

static json_t *skip(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err)
{
    const struct qs_settings *first = first_chosen(experiment, arguments, err);

    if (!first)
        return nullptr;
    bool on =
        json_object_get(arguments, "on") ? qs_flag_at(arguments, "on") : !first->value[QS_SKIP];
    return edit_one_setting(experiment, arguments, QS_SKIP, json_boolean(on), err);
}

static json_t *threshold(struct qs_experiment *experiment, const json_t *arguments,
                         struct qs_error *err)
{
    return edit_one_setting(experiment, arguments, QS_THRESHOLD,
                            json_incref(json_object_get(arguments, "value")), err);
}

/* Passes over choices that these layers cannot take, such as blocks for a convolution. */
static json_t *next_choice(struct qs_experiment *experiment, const json_t *arguments,
                           enum qs_setting setting, struct qs_error *err)
{
    const struct qs_setting_info *info = &qs_setting_table[setting];
    const struct qs_settings *first = first_chosen(experiment, arguments, err);
    json_t *result = nullptr;
    size_t count = 0;

    if (!first)
        return nullptr;
    size_t next = first->value[setting] < 0 ? 0 : (size_t)first->value[setting] + 1;
    while (info->choice(count))
        count++;
    for (size_t i = 0; i < count && !result; i++)
        result = edit_one_setting(experiment, arguments, setting,
                                  json_string(info->choice((next + i) % count)), err);
    return result;
}

static json_t *next_rounding(struct qs_experiment *experiment, const json_t *arguments,
                             struct qs_error *err)
{
    return next_choice(experiment, arguments, QS_ROUNDING, err);
}

static json_t *next_calibrator(struct qs_experiment *experiment, const json_t *arguments,
                               struct qs_error *err)
{
    return next_choice(experiment, arguments, QS_CALIBRATOR, err);
}

static json_t *next_granularity(struct qs_experiment *experiment, const json_t *arguments,
                                struct qs_error *err)
{
    return next_choice(experiment, arguments, QS_GRANULARITY, err);
}

static json_t *reset(struct qs_experiment *experiment, const json_t *arguments,
                     struct qs_error *err)
{
    const json_t *layers = json_object_get(arguments, "layers");
    struct qs_decisions wanted = *experiment->history.present;
    g_autoptr(json_t) edits = layers ? json_copy(wanted.edits) : nullptr;

    qs_each_item (layers, i, number)
        json_object_del(edits, experiment->quantized->layers[qs_layer_argument(number)].name);
    wanted.edits = edits;
    return qs_command_done(qs_decide(experiment, &wanted, err));
}

static json_t *options(struct qs_experiment *experiment, const json_t *arguments,
                       struct qs_error *err)
{
    g_autoptr(json_t) given = qs_options_checked(
        json_object_get(arguments, "options"), QS_SCOPE_PLAN,
        "only layer settings, target and seed can be changed here; see data() and policy()", err);

    return qs_command_done(given ? qs_decide_options(experiment, given, err) : -1);
}

static json_t *option(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    json_t *one = json_object();
    g_autoptr(json_t) as_table = json_pack("{so}", "options", one);

    json_object_set_nocheck(one, qs_text_at(arguments, "name"),
                            json_object_get(arguments, "value"));
    return options(experiment, as_table, err);
}

static json_t *policy(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    const char *path = qs_text_at(arguments, "path");

    return qs_command_done(path ? qs_policy_use_file(experiment, path, err)
                                : qs_policy_use_text(experiment, nullptr, nullptr, nullptr, err));
}

static json_t *policy_text(struct qs_experiment *experiment, const json_t *arguments,
                           struct qs_error *err)
{
    return qs_command_done(
        qs_policy_use_text(experiment, "policy", qs_text_at(arguments, "text"), nullptr, err));
}

static json_t *reload(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    g_autofree char *path = g_strdup(qs_policy_path(experiment));

    if (!path)
        return qs_command_done(qs_error_set(err, "no policy file is loaded; use policy(path)"));
    if (qs_policy_use_file(experiment, path, err) < 0)
        return nullptr;
    qs_host_say(&experiment->host, QS_NOTE, "reloaded %s", path);
    return json_null();
}

static json_t *undo(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    return qs_command_done(qs_undo_move(experiment, false, err));
}

static json_t *redo(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    return qs_command_done(qs_undo_move(experiment, true, err));
}

#define LAYERS {"layers", QS_ARG_LAYERS, false}

const struct qs_command qs_edit_commands[] = {
    {"set",
     0,
     {LAYERS, {"settings", QS_ARG_TABLE, false}},
     "Give layers these settings",
     QS_COMMAND_EDITS,
     set},
    {"more_bits", '+', {LAYERS}, "Widen the weights", QS_COMMAND_EDITS, more_bits},
    {"fewer_bits", '-', {LAYERS}, "Narrow the weights", QS_COMMAND_EDITS, fewer_bits},
    {"more_activation_bits",
     '>',
     {LAYERS},
     "Widen the activations",
     QS_COMMAND_EDITS,
     more_activation_bits},
    {"fewer_activation_bits",
     '<',
     {LAYERS},
     "Narrow the activations",
     QS_COMMAND_EDITS,
     fewer_activation_bits},
    {"skip",
     's',
     {LAYERS, {"on", QS_ARG_BOOLEAN, true}},
     "Leave layers in float, or stop doing so",
     QS_COMMAND_EDITS,
     skip},
    {"threshold",
     't',
     {LAYERS, {"value", QS_ARG_VALUE, false}},
     "Clip the input at a magnitude, or at the calibrator's with \"auto\"",
     QS_COMMAND_EDITS,
     threshold},
    {"next_rounding",
     'a',
     {LAYERS},
     "Change the rounding algorithm",
     QS_COMMAND_EDITS,
     next_rounding},
    {"next_calibrator", 'c', {LAYERS}, "Change the calibrator", QS_COMMAND_EDITS, next_calibrator},
    {"next_granularity",
     'x',
     {LAYERS},
     "Change the granularity of the weights' scales",
     QS_COMMAND_EDITS,
     next_granularity},
    {"reset",
     'd',
     {{"layers", QS_ARG_LAYERS, true}},
     "Drop the edits of these layers, or of all",
     QS_COMMAND_EDITS | QS_COMMAND_RECORDED,
     reset},
    {"option",
     0,
     {{"name", QS_ARG_TEXT, false}, {"value", QS_ARG_VALUE, false}},
     "Change an option that applies to all layers",
     QS_COMMAND_EDITS | QS_COMMAND_RECORDED,
     option},
    {"options",
     0,
     {{"options", QS_ARG_TABLE, false}},
     "Change several such options",
     QS_COMMAND_EDITS | QS_COMMAND_RECORDED,
     options},
    {"policy",
     'P',
     {{"path", QS_ARG_INPUT, true}},
     "Load a policy, or drop the present one",
     QS_COMMAND_EDITS,
     policy},
    {"policy_text",
     0,
     {{"text", QS_ARG_TEXT, false}},
     "Load a policy from its source text",
     QS_COMMAND_EDITS,
     policy_text},
    {"reload", 'R', {{}}, "Read the policy file again", QS_COMMAND_EDITS, reload},
    {"undo", 'u', {{}}, "Take back the last change", QS_COMMAND_EDITS | QS_COMMAND_REVERTS, undo},
    {"redo", 'U', {{}}, "Make the change again", QS_COMMAND_EDITS | QS_COMMAND_REVERTS, redo},
    {},
};
