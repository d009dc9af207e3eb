/* From options, policy and edits to the plan; undo; the history. */
#include "experiment/state.h"

constexpr int MOST_UNDO_STEPS = 256;
constexpr int MOST_UNDO_MODELS =
    8; /* earlier steps keep only their decisions, and are fitted again */

const char *const qs_rule_kinds[QS_ORIGIN_COUNT + 1] = {"default", "option", "type", "name",
                                                        "edit"};

static void clear_decisions(void *block)
{
    struct qs_decisions *decisions = block;

    json_decref(decisions->options);
    json_decref(decisions->policy);
    json_decref(decisions->edits);
    qs_quantized_free(decisions->left);
    if (decisions->left_data)
        decisions->left_data->clear(&decisions->left_data->data);
    g_free(decisions->left_data);
}

void qs_decisions_release(void *decisions)
{
    g_rc_box_release_full(decisions, clear_decisions);
}

static void make_present(struct qs_history *history, struct qs_decisions decisions)
{
    json_incref(decisions.options);
    json_incref(decisions.policy);
    json_incref(decisions.edits);
    decisions.left = nullptr;
    decisions.left_data = nullptr;
    g_clear_pointer(&history->present, qs_decisions_release);
    history->present = g_rc_box_dup(sizeof decisions, &decisions);
}

struct qs_history qs_history_new(const struct qs_decisions *decisions, json_t *entries)
{
    struct qs_history history = {
        .undo = g_ptr_array_new_with_free_func(qs_decisions_release),
        .redo = g_ptr_array_new_with_free_func(qs_decisions_release),
        .entries = entries ? json_incref(entries) : json_array(),
    };

    make_present(&history, *decisions);
    return history;
}

void qs_history_clear(struct qs_history *history)
{
    qs_decisions_release(history->present);
    g_ptr_array_unref(history->undo);
    g_ptr_array_unref(history->redo);
    json_decref(history->start);
    json_decref(history->entries);
    g_free(history->defaults);
}

static int apply(struct qs_settings *settings, const json_t *object, enum qs_origin origin,
                 struct qs_error *err)
{
    return json_object_size(object) ? qs_settings_update(settings, object, origin, err) : 0;
}

static int plan_layer(const struct qs_decisions *decisions, const json_t *common, size_t index,
                      const char *name, struct qs_settings *settings, struct qs_error *err)
{
    const json_t *policy = decisions->policy;
    const json_t *layer_rules = json_array_get(json_object_get(policy, "layers"), index);
    const json_t *edit = json_object_get(decisions->edits, name);

    if (apply(settings, common, QS_FROM_OPTION, err) < 0)
        return -1;
    for (int origin = 0; origin < QS_ORIGIN_COUNT; origin++)
        if (apply(settings, json_object_get(layer_rules, qs_rule_kinds[origin]), origin, err) < 0)
            return qs_error_prefix(err, "%s: layer '%s'", qs_text_at(policy, "name"), name);
    if (apply(settings, edit, QS_FROM_EDIT, err) < 0)
        return qs_error_prefix(err, "layer '%s'", name);
    return 0;
}

GArray *qs_tensors_named(const struct qs_graph *model, const char *pattern)
{
    GArray *values = g_array_new(false, false, sizeof(int));
    int exact = pattern ? qs_graph_find_value(model, pattern) : QS_NONE;

    for (int value = 0; pattern && value < (int)model->value_count; value++)
        if (exact == QS_NONE ? g_pattern_match_simple(pattern, model->values[value].name)
                             : value == exact)
            g_array_append_val(values, value);
    return values;
}

static int plan_tensors(const struct qs_graph *model, const json_t *policy, struct qs_plan **plan,
                        struct qs_error *err)
{
    qs_each_item (json_object_get(policy, "tensors"), index, rule) {
        const json_t *settings = json_object_get(rule, "settings");
        g_autoptr(GArray) values = qs_tensors_named(model, qs_text_at(rule, "tensor"));
        struct qs_settings checked = qs_settings_default();
        int rc = apply(&checked, settings, QS_FROM_NAME_RULE, err);

        for (guint i = 0; rc == 0 && i < values->len; i++)
            rc = apply(qs_plan_tensor(plan, g_array_index(values, int, i)), settings,
                       QS_FROM_NAME_RULE, err);
        if (rc < 0)
            return qs_error_prefix(err, "%s: tensor '%s'", qs_text_at(policy, "name"),
                                   qs_text_at(rule, "tensor"));
    }
    return 0;
}

static struct qs_plan *build_plan(const struct qs_experiment *experiment,
                                  const struct qs_decisions *decisions, struct qs_error *err)
{
    const struct qs_quantized *quantized = experiment->quantized;
    g_autoptr(json_t) common = qs_options_in(decisions->options, QS_SCOPE_PLAN);
    g_autofree struct qs_plan *plan = experiment->history.defaults
                                          ? qs_plan_copy(experiment->history.defaults)
                                          : qs_default_plan(quantized);

    json_object_update_missing(common, json_object_get(decisions->policy, "options"));
    if (qs_text_at(common, "target"))
        plan->target = qs_target_find(qs_text_at(common, "target"), err);
    if (!plan->target)
        return nullptr;
    if (json_object_get(common, "seed"))
        plan->seed = qs_size_at(common, "seed");
    json_object_del(common, "target");
    json_object_del(common, "seed");
    for (size_t i = 0; i < plan->layer_count; i++)
        if (plan_layer(decisions, common, i, quantized->layers[i].name, &plan->layers[i], err) < 0)
            return nullptr;
    return plan_tensors(quantized->model, decisions->policy, &plan, err) < 0
               ? nullptr
               : g_steal_pointer(&plan);
}

int qs_decide(struct qs_experiment *experiment, const struct qs_decisions *decisions,
              struct qs_error *err)
{
    g_autofree struct qs_plan *plan = build_plan(experiment, decisions, err);
    bool same = plan && qs_plan_digest(plan) == qs_plan_digest(experiment->quantized->plan);
    g_autoptr(qs_quantized) next =
        qs_quantized_copy(decisions->left ? decisions->left : experiment->quantized);

    if (!plan || qs_quantized_set_plan(next, plan, err) < 0)
        return -1;
    same = same && !decisions->left;
    /* By their contents, so that experiment->quantized stays where it is. */
    struct qs_quantized left = *experiment->quantized;
    *experiment->quantized = *next;
    *next = left;
    qs_quantized_free(experiment->history.present->left);
    experiment->history.present->left = g_steal_pointer(&next);
    make_present(&experiment->history, *decisions);
    experiment->results.version += !same;
    experiment->files.changes++;
    return 0;
}

int qs_decide_options(struct qs_experiment *experiment, const json_t *options, struct qs_error *err)
{
    struct qs_decisions wanted = *experiment->history.present;
    g_autoptr(json_t) merged = qs_options_in(options, QS_SCOPE_PLAN);

    json_object_update_missing(merged, wanted.options);
    wanted.options = merged;
    return qs_decide(experiment, &wanted, err);
}

/* Neighbours that got the same settings share an entry. */
static void record_edits(struct qs_experiment *experiment, const json_t *changes)
{
    json_t *names = nullptr;
    const json_t *shared = nullptr;

    qs_each_member (changes, name, settings) {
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
    struct qs_decisions wanted = *experiment->history.present;
    g_autoptr(json_t) edits = copy_or_new(wanted.edits);

    qs_each_member (changes, name, settings) {
        json_t *merged = copy_or_new(json_object_get(edits, name));

        json_object_update(merged, settings);
        json_object_set_new(edits, name, merged);
    }
    wanted.edits = edits;
    if (qs_decide(experiment, &wanted, err) < 0)
        return -1;
    record_edits(experiment, changes);
    return 0;
}

void qs_undo_push(struct qs_experiment *experiment, struct qs_decisions *before)
{
    GPtrArray *undo = experiment->history.undo;

    if (before != experiment->history.present)
        g_ptr_array_add(undo, g_rc_box_acquire(before));
    struct qs_decisions *old =
        undo->len > MOST_UNDO_MODELS ? undo->pdata[undo->len - 1 - MOST_UNDO_MODELS] : nullptr;
    /* Neither training nor the statistics of other samples would come back with a new fit. */
    if (old && old->left && !old->left_data && !qs_is_trained(old->left))
        g_clear_pointer(&old->left, qs_quantized_free);
    if (undo->len > MOST_UNDO_STEPS)
        g_ptr_array_remove_index(undo, 0);
}

int qs_undo_move(struct qs_experiment *experiment, bool redo, struct qs_error *err)
{
    struct qs_history *history = &experiment->history;
    GPtrArray *from = redo ? history->redo : history->undo;
    g_autoptr(qs_decisions) left = g_rc_box_acquire(history->present);

    if (from->len == 0)
        return qs_error_set(err, "there is nothing to %s", redo ? "redo" : "undo");
    struct qs_decisions *wanted = from->pdata[from->len - 1];
    if (qs_decide(experiment, wanted, err) < 0)
        return -1;
    if (wanted->left_data) {
        struct qs_data data = wanted->left_data->data;

        left->left_data = g_steal_pointer(&wanted->left_data);
        left->left_data->data = experiment->data;
        experiment->data = data;
        qs_experiment_drop_figures(experiment);
    }
    g_ptr_array_remove_index(from, from->len - 1);
    g_ptr_array_add(redo ? history->undo : history->redo, g_steal_pointer(&left));
    return 0;
}

void qs_undo_clear(struct qs_experiment *experiment)
{
    g_ptr_array_set_size(experiment->history.undo, 0);
    g_ptr_array_set_size(experiment->history.redo, 0);
}

/* Entries that were undone stay in the array, for redo, until a new one takes their place. */
void qs_history_add(struct qs_experiment *experiment, const char *command, json_t *arguments)
{
    struct qs_history *history = &experiment->history;
    struct qs_decisions decisions = *history->present;

    while (json_array_size(history->entries) > decisions.entry_count)
        json_array_remove(history->entries, json_array_size(history->entries) - 1);
    g_ptr_array_set_size(history->redo, 0);
    json_array_append_new(history->entries,
                          json_pack("{ss so}", "command", command, "arguments", arguments));
    decisions.entry_count = json_array_size(history->entries);
    make_present(history, decisions);
    experiment->files.changes++;
}

json_t *qs_history_entries(const struct qs_experiment *experiment)
{
    json_t *entries = json_array();

    qs_each_item (experiment->history.entries, i, entry)
        if (i < experiment->history.present->entry_count)
            json_array_append(entries, entry);
    return entries;
}
