/* From options, policy and edits to the plan; undo; the history. */
#include "experiment/state.h"

constexpr int MOST_UNDO_STEPS = 256;

static int apply(struct qs_settings *settings, const json_t *object, enum qs_origin origin,
                 struct qs_error *err)
{
    return json_object_size(object) ? qs_settings_update(settings, object, origin, err) : 0;
}

static int plan_layer(const json_t *decisions, const json_t *common, size_t index, const char *name,
                      struct qs_settings *settings, struct qs_error *err)
{
    const json_t *policy = json_object_get(decisions, "policy");
    const json_t *ruling = json_array_get(json_object_get(policy, "layers"), index);
    const json_t *edit = json_object_get(json_object_get(decisions, "edits"), name);

    if (apply(settings, common, QS_FROM_OPTION, err) < 0)
        return -1;
    if (apply(settings, json_object_get(ruling, "type"), QS_FROM_TYPE_RULE, err) < 0 ||
        apply(settings, json_object_get(ruling, "name"), QS_FROM_NAME_RULE, err) < 0)
        return qs_error_prefix(err, "%s: layer '%s'", qs_text_at(policy, "name"), name);
    if (apply(settings, edit, QS_FROM_EDIT, err) < 0)
        return qs_error_prefix(err, "layer '%s'", name);
    return 0;
}

static struct qs_plan *build_plan(const struct qs_experiment *experiment, const json_t *decisions,
                                  struct qs_error *err)
{
    const struct qs_quantized *quantized = experiment->quantized;
    const json_t *options = json_object_get(decisions, "options");
    g_autoptr(json_t) common = json_copy((json_t *)options);
    g_autofree struct qs_plan *plan = experiment->defaults ? qs_plan_copy(experiment->defaults)
                                                           : qs_plan_new(quantized->layer_count);

    if (qs_text_at(options, "target"))
        plan->target = qs_target_find(qs_text_at(options, "target"), err);
    if (!plan->target)
        return nullptr;
    if (json_object_get(options, "seed"))
        plan->seed = qs_size_at(options, "seed");
    json_object_del(common, "target");
    json_object_del(common, "seed");
    for (size_t i = 0; i < plan->layer_count; i++)
        if (plan_layer(decisions, common, i, quantized->layers[i].name, &plan->layers[i], err) < 0)
            return nullptr;
    return g_steal_pointer(&plan);
}

static bool same_values(const struct qs_plan *a, const struct qs_plan *b)
{
    for (size_t i = 0; i < a->layer_count; i++)
        for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
            if (a->layers[i].value[setting] != b->layers[i].value[setting])
                return false;
    return a->target == b->target && a->seed == b->seed;
}

int qs_decisions_use(struct qs_experiment *experiment, json_t *decisions, struct qs_error *err)
{
    g_autofree struct qs_plan *plan = build_plan(experiment, decisions, err);
    bool same = plan && same_values(plan, experiment->quantized->plan);

    if (!plan || qs_quantized_set_plan(experiment->quantized, plan, err) < 0)
        return -1;
    json_incref(decisions);
    json_decref(experiment->decisions);
    experiment->decisions = decisions;
    experiment->version += !same;
    experiment->changes++;
    return 0;
}

int qs_decide(struct qs_experiment *experiment, const char *member, json_t *value,
              struct qs_error *err)
{
    g_autoptr(json_t) decisions = json_copy(experiment->decisions);

    if (value)
        json_object_set_new(decisions, member, value);
    else
        json_object_del(decisions, member);
    return qs_decisions_use(experiment, decisions, err);
}

/* Neighbours that got the same settings share a step. */
static void record_edits(struct qs_experiment *experiment, const json_t *changes)
{
    json_t *names = nullptr;
    const json_t *shared = nullptr;
    const char *name;
    json_t *settings;

    json_object_foreach ((json_t *)changes, name, settings) {
        if (!json_equal(settings, shared)) {
            names = json_array();
            shared = settings;
            qs_history_add(experiment, "set",
                           json_pack("{so sO}", "layers", names, "settings", settings));
        }
        json_array_append_new(names, json_string(name));
    }
}

static json_t *copy_or_new(const json_t *object)
{
    return json_is_object(object) ? json_copy((json_t *)object) : json_object();
}

int qs_decisions_edit(struct qs_experiment *experiment, const json_t *changes, struct qs_error *err)
{
    json_t *edits = copy_or_new(json_object_get(experiment->decisions, "edits"));
    const char *name;
    json_t *settings;

    json_object_foreach ((json_t *)changes, name, settings) {
        json_t *merged = copy_or_new(json_object_get(edits, name));

        json_object_update(merged, settings);
        json_object_set_new(edits, name, merged);
    }
    if (qs_decide(experiment, "edits", edits, err) < 0)
        return -1;
    record_edits(experiment, changes);
    return 0;
}

void qs_undo_push(struct qs_experiment *experiment, json_t *before)
{
    if (before == experiment->decisions)
        return;
    json_array_append(experiment->undo, before);
    if (json_array_size(experiment->undo) > MOST_UNDO_STEPS)
        json_array_remove(experiment->undo, 0);
}

void qs_undo_clear(struct qs_experiment *experiment)
{
    json_array_clear(experiment->undo);
    json_array_clear(experiment->redo);
}

/* Steps that were undone stay in the array, for redo, until a new one takes their place. */
void qs_history_add(struct qs_experiment *experiment, const char *command, json_t *arguments)
{
    json_t *history = experiment->history;
    json_t *decisions = json_copy(experiment->decisions);

    while (json_array_size(history) > qs_size_at(decisions, "steps"))
        json_array_remove(history, json_array_size(history) - 1);
    json_array_clear(experiment->redo);
    json_array_append_new(history,
                          json_pack("{ss so}", "command", command, "arguments", arguments));
    json_object_set_new(decisions, "steps", qs_json_size(json_array_size(history)));
    json_decref(experiment->decisions);
    experiment->decisions = decisions;
    experiment->changes++;
}

json_t *qs_history_entries(const struct qs_experiment *experiment)
{
    size_t count =
        MIN(qs_size_at(experiment->decisions, "steps"), json_array_size(experiment->history));
    json_t *steps = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append(steps, json_array_get(experiment->history, i));
    return steps;
}
