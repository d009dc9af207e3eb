/* Checking a command's arguments and running it. */
#include <math.h>
#include <string.h>

#include "base/suggest.h"
#include "experiment/commands/handlers.h"

static int refuse_layer_name(const struct qs_quantized *quantized, const char *name,
                             struct qs_error *err)
{
    const char *nearest = nullptr;
    size_t least = SIZE_MAX;

    for (size_t i = 0; i < quantized->layer_count; i++) {
        size_t distance = qs_edit_distance(name, quantized->layers[i].name);

        if (distance < least) {
            least = distance;
            nearest = quantized->layers[i].name;
        }
    }
    if (!nearest)
        return qs_error_set(err, "the model has no layer to quantize");
    return qs_error_set(err, "no layer matches '%s'; did you mean '%s'?", name, nearest);
}

/* A layer's own name is never read as a pattern. */
static int mark_by_name(const struct qs_quantized *quantized, const char *name, bool *marks,
                        struct qs_error *err)
{
    bool found = false;

    for (size_t i = 0; i < quantized->layer_count; i++)
        if (strcmp(name, quantized->layers[i].name) == 0) {
            marks[i] = true;
            return 0;
        }
    for (size_t i = 0; i < quantized->layer_count && g_utf8_validate(name, -1, nullptr); i++)
        if (g_pattern_match_simple(name, quantized->layers[i].name))
            found = marks[i] = true;
    return found ? 0 : refuse_layer_name(quantized, name, err);
}

static int mark_layers(const struct qs_quantized *quantized, const json_t *value, bool *marks,
                       struct qs_error *err)
{
    double number = json_number_value(value);

    if (json_is_string(value))
        return mark_by_name(quantized, json_string_value(value), marks, err);
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            if (mark_layers(quantized, json_array_get(value, i), marks, err) < 0)
                return -1;
        return 0;
    }
    if (number < 1 || number > (double)quantized->layer_count || number != floor(number))
        return qs_error_set(err, "expected a layer's name, or its number from 1 to %zu",
                            quantized->layer_count);
    marks[(size_t)number - 1] = true;
    return 0;
}

static json_t *layer_numbers(const struct qs_quantized *quantized, const json_t *value, bool single,
                             struct qs_error *err)
{
    g_autofree bool *marks = g_new0(bool, quantized->layer_count + 1);
    g_autoptr(json_t) numbers = json_array();

    if (mark_layers(quantized, value, marks, err) < 0)
        return nullptr;
    for (size_t i = 0; i < quantized->layer_count; i++)
        if (marks[i])
            json_array_append_new(numbers, qs_json_size(i + 1));
    if (!single)
        return json_incref(numbers);
    if (json_array_size(numbers) != 1)
        qs_error_set(err, "expected one layer, not %zu", json_array_size(numbers));
    return json_array_size(numbers) == 1 ? json_incref(json_array_get(numbers, 0)) : nullptr;
}

static json_t *check_argument(const struct qs_experiment *experiment, enum qs_argument_type type,
                              const json_t *value, struct qs_error *err)
{
    const char *text = json_string_value(value);
    g_autoptr(json_t) meant = qs_json_interpret(value);

    switch (type) {
    case QS_ARG_LAYER:
    case QS_ARG_LAYERS:
        return layer_numbers(experiment->quantized, value, type == QS_ARG_LAYER, err);
    case QS_ARG_NUMBER:
        return json_is_number(meant) ? json_incref(meant) : qs_json_refuse(meant, "a number", err);
    case QS_ARG_BOOLEAN:
        return json_is_boolean(meant) ? json_incref(meant)
                                      : qs_json_refuse(meant, "true or false", err);
    case QS_ARG_TEXT:
        return text ? json_deep_copy(value) : qs_json_refuse(value, "text", err);
    case QS_ARG_INPUT:
    case QS_ARG_OUTPUT:
        /* Paths are typed at prompts too, where no shell expands "~". */
        if (text && g_str_has_prefix(text, "~/")) {
            g_autofree char *expanded = g_build_filename(g_get_home_dir(), text + 2, nullptr);

            return qs_json_raw(expanded);
        }
        return text ? json_deep_copy(value) : qs_json_refuse(value, "a path", err);
    case QS_ARG_TABLE:
        /* Lua has one value for the empty list and the empty table. */
        if (json_is_array(value) && json_array_size(value) == 0)
            return json_object();
        if (!json_is_object(value))
            return qs_json_refuse(value, "a table with names", err);
        break;
    case QS_ARG_VALUE:
        break;
    }
    return json_incref(meant);
}

static int check_arguments(const struct qs_experiment *experiment, const struct qs_command *command,
                           const json_t *given, json_t *checked, struct qs_error *err)
{
    g_autofree char *signature = qs_command_signature(command);
    size_t known = 0;

    for (const struct qs_argument *argument = command->arguments; argument->name; argument++) {
        const json_t *value = json_object_get(given, argument->name);

        known += value != nullptr;
        if (!value || json_is_null(value)) {
            if (!argument->optional)
                return qs_error_set(err, "%s: '%s' is missing", signature, argument->name);
            continue;
        }
        json_t *accepted = check_argument(experiment, argument->type, value, err);
        if (!accepted)
            return qs_error_prefix(err, "%s: %s", command->name, argument->name);
        json_object_set_new(checked, argument->name, accepted);
        if (argument->type == QS_ARG_OUTPUT &&
            qs_experiment_check_output(experiment, json_string_value(accepted),
                                       command->flags & QS_COMMAND_SAVES, err) < 0)
            return -1;
    }
    if (known < json_object_size(given))
        return qs_error_set(err, "%s takes no other arguments", signature);
    return 0;
}

static json_t *run(struct qs_experiment *experiment, const char *name, json_t *arguments,
                   struct qs_error *err)
{
    g_autoptr(json_t) given = arguments;
    g_autoptr(json_t) checked = json_object();
    g_autoptr(qs_decisions) before = g_rc_box_acquire(experiment->history.present);
    const struct qs_command *command = qs_command_find(name, err);

    if (!command || check_arguments(experiment, command, given, checked, err) < 0)
        return nullptr;
    json_t *result = command->run(experiment, checked, err);
    if (!result)
        return nullptr;
    if (command->flags & QS_COMMAND_RECORDED)
        qs_history_add(experiment, command->name, json_incref(checked));
    if ((command->flags & QS_COMMAND_EDITS) && !(command->flags & QS_COMMAND_REVERTS))
        qs_undo_push(experiment, before);
    if (command->flags & QS_COMMAND_ANALYSES)
        qs_analysis_keep(experiment, command->name, result);
    return result;
}

json_t *qs_command_run(struct qs_experiment *experiment, const char *name, json_t *arguments,
                       struct qs_error *err)
{
    qs_section_begin();
    return qs_section_result(run(experiment, name, arguments, err), err);
}
